"""Composes the phrases that cocg learns from the language model's answers and people's sentences.

cocg's caption can mention one other object, which it must have detected. So a phrase gets the best
ending that keeps to that.
"""

import re
from collections.abc import Collection
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision.ops import box_area

from densecap_d2.everyday.describers.details import NO_ACTION, SCENES, head_of
from densecap_d2.everyday.describers.templates import GAMES
from densecap_d2.everyday.geometry import containment
from densecap_d2.everyday.lexicon import COLOURS, Lexicon
from densecap_d2.everyday.retriever.phrases import singular_of
from densecap_d2.structures import Regions
from densecap_d2.structures.names import FUNCTION_WORDS

_CHILDREN, _YOUNG = ("boy", "child", "girl"), ("little", "small", "young")
# These verbs can end a phrase. "Standing" is not among them, since it says nothing.
_COMPLETE = set(
    """climbing cooking dancing drinking eating flying grazing jumping laying lying posing reading
    running sitting skateboarding skating skiing sleeping smiling snowboarding surfing swimming
    talking walking""".split()  # noqa: SIM905
)
_GARMENTS = ("dress", "hat", "helmet", "jacket", "shirt", "suit", "sweater", "uniform", "wetsuit")
_CLOTHES = re.compile(rf"(?:in|wearing) (an? (?:{'|'.join(COLOURS)}) (?:{'|'.join(_GARMENTS)}))\b")
_ARTICLES = ("a", "an", "the", "his", "her", "their", "its")
_LINKS = FUNCTION_WORDS - {"and", "as", "while"} | {"front", "top"}
# A phrase has one subject if the others of its kind are under this share of that one's area.
_RIVAL_AREA = 0.3


class Action(NamedTuple):
    kind: str  # Who acts.
    words: list[str]  # The verb, and the rest of the sentence.
    is_plural: bool


class Lessons:
    def __init__(self, lexicon: Lexicon, actors: Collection[str]) -> None:
        """`actors` are the kinds whose actions are learned."""
        self.lexicon, self.actors = lexicon, actors

    def phrases(
        self, regions: list[dict[str, Any]], objects: list[str], written: Regions, is_asked: bool
    ) -> Regions:
        """Write the training phrases of one photo. A box can get several, or none.

        Args:
            regions: each has a "box", a "name", its plain "link", and the "details" that the
                language model was sure of.
            objects: the names of the objects that a caption may mention.
            written: people's phrases and sentences about the photo.
            is_asked: whether the language model was asked. If not, only actions are learned.
        """
        kinds, rows = set(map(self.lexicon.kind_of, objects)), []
        actions, is_young = self._people_actions(regions, written), self._says_young(written)
        for region, by_people in zip(regions, actions, strict=True):
            name, details = region["name"], region["details"]
            adjective = "young" if is_young and name in _CHILDREN else details.get("colour", "")
            head = head_of(name, adjective, is_part=region["link"].startswith("of "))
            said = [*by_people, details.get("action", "").split()]
            endings = self._endings(region, said, kinds) or [""] * is_asked
            rows += [(region["box"], f"{head} {ending}".strip()) for ending in endings]
        rows = [row for row in rows if set(row[1].split()) <= self.lexicon.vocabulary.ids.keys()]
        return Regions(np.array([box for box, _ in rows]).reshape(-1, 4), [p for _, p in rows])

    def action_in(self, phrase: str) -> Action | None:
        """Return what the subject of a phrase such as "A man in a hat is riding a horse" does."""
        lexicon, words = self.lexicon, self.lexicon.words(phrase)
        subject = lexicon.names.subject(words)
        name, rest = " ".join(words[subject]), words[subject.stop :]
        singular = singular_of(name, lexicon)
        for place, word in enumerate(rest[:6]):
            if word.endswith("ing") and word not in lexicon.names.ids and word not in NO_ACTION:
                # After "and", or another actor, the verb may not be this subject's.
                between = {*rest[:place], *map(lexicon.kind_of, rest[:place])}
                if lexicon.kind_of(singular) in self.actors and between.isdisjoint(
                    {"and", *self.actors}
                ):
                    return Action(lexicon.kind_of(singular), rest[place:], singular != name)
                break
        return None

    def clothes_in(self, phrase: str) -> Action | None:
        """Return "wearing a red shirt" for a phrase such as "A man in a red shirt is riding"."""
        words = self.lexicon.words(phrase)
        subject = self.lexicon.names.subject(words)
        kind = self.lexicon.kind_of(" ".join(words[subject]))
        match = _CLOTHES.match(" ".join(words[subject.stop :]))
        return Action(kind, ["wearing", *match[1].split()], False) if match else None

    def _endings(
        self, region: dict[str, Any], actions: list[list[str]], kinds: set[str]
    ) -> list[str]:
        """Return the ways in which a region's phrase can go on: its actions, clothes and link."""
        details, is_part = region["details"], region["link"].startswith("of ")
        link = region["link"] if is_part else details.get("link", "")
        link = "" if region["name"] in SCENES and link.startswith("with ") else link
        clothes = f"wearing {details.get('clothes', '')}"
        link, clothes = (text * self._is_sayable(text.split(), kinds) for text in (link, clothes))
        is_verb = link.partition(" ")[0].endswith("ing")
        is_person, endings = self.lexicon.kind_of(region["name"]) == "person", []
        for ending in (self._shortened(words, kinds) for words in actions):
            if " " in ending:
                endings.append(ending)
            elif ending in _COMPLETE and not (is_person and ending == "flying"):
                endings.append(ending if is_verb else f"{ending} {link}".strip())
        return list(filter(None, [*endings, clothes, link * (is_verb or not endings)]))

    def _says_young(self, written: Regions) -> bool:
        """Tell whether people called someone in the photo young."""
        return any(
            word in _YOUNG and self.lexicon.kind_of(singular_of(noun, self.lexicon)) == "person"
            for phrase in written.phrases
            for word, noun in pairwise(self.lexicon.words(phrase))
        )

    def _people_actions(
        self, regions: list[dict[str, Any]], written: Regions
    ) -> list[list[list[str]]]:
        """Return the actions that people gave each region, where it is clear whom they meant."""
        boxes = torch.tensor([region["box"] for region in regions]).reshape(-1, 4)
        kinds = [self.lexicon.kind_of(region["name"]) for region in regions]
        inside = containment(boxes, torch.tensor(written.boxes).reshape(-1, 4).float())[0] > 0.8
        actions: list[list[list[str]]] = [[] for _ in regions]
        for (is_inside, phrase), read in product(
            zip(inside.T, written.phrases, strict=True), (self.action_in, self.clothes_in)
        ):
            if (action := read(phrase)) and action.kind in kinds:
                is_meant = is_inside & torch.tensor([kind == action.kind for kind in kinds])
                areas = box_area(boxes) * is_meant
                large = (areas > _RIVAL_AREA * areas.max()).nonzero()[:, 0].tolist()
                for row in large if len(large) == 1 or action.is_plural else ():
                    actions[row].append(action.words)
        return actions

    def _shortened(self, words: list[str], kinds: set[str]) -> str:
        """Cut an action after its first object if that is detected, or else after its verb."""
        if words[:1] == ["wearing"]:
            return " ".join(words) * self._is_sayable(words, kinds)
        if words[:1] == ["playing"] and (games := [w for w in words[1:5] if w in GAMES]):
            return f"playing {games[0]}"
        if words[:1] == ["playing"] and {"video", "wii"} & set(words[1:5]):
            return "playing a video game"
        for other in self.lexicon.names.mentions(words)[:1]:
            between = words[1 : other.start]
            article = next((i for i, word in enumerate(between) if word in _ARTICLES), None)
            link = between if article is None else between[:article]
            # The name is not the verb's object in "doing a trick on a ramp" or "a ramp trick".
            is_last = set(words[other.stop : other.stop + 1]) <= FUNCTION_WORDS
            is_object = is_last and FUNCTION_WORDS.isdisjoint(between[len(link) + 1 :])
            if is_object and set(link) <= _LINKS:
                name = " ".join(words[other])
                noun = f"the {name}" if "the" in between else head_of(name)
                if self._is_sayable(ending := [words[0], *link, *noun.split()], kinds):
                    return " ".join(ending)
        return "".join(words[:1])

    def _is_sayable(self, ending: list[str], kinds: set[str]) -> bool:
        """Tell whether an ending mentions one name, and that is of one of these kinds."""
        names = [" ".join(ending[place]) for place in self.lexicon.names.mentions(ending)]
        return len(names) == 1 and self.lexicon.kind_of(names[0]) in kinds
