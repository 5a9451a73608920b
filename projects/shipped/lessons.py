"""Composes the phrases that cocg learns from the language model's answers and people's sentences.

cocg's caption can mention one other object, which it must have detected. So a phrase gets the best
ending that keeps to that.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision.ops import box_area

from densecap_d2.everyday.describers.details import NO_ACTION, SCENES, TRANSITIVE, head_of
from densecap_d2.everyday.geometry import containment
from densecap_d2.everyday.lexicon import Lexicon
from densecap_d2.everyday.retriever.phrases import singular_of
from densecap_d2.structures import Regions
from densecap_d2.structures.names import FUNCTION_WORDS

_GAMES = ("baseball", "basketball", "football", "frisbee", "soccer", "tennis")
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
        actions = self._people_actions(regions, written)
        for region, by_people in zip(regions, actions, strict=True):
            name, details = region["name"], region["details"]
            is_part = region["link"].startswith("of ")
            head = head_of(name, details.get("colour", ""), is_part)
            link = region["link"] if is_part else details.get("link", "")
            link = "" if name in SCENES and link.startswith("with ") else link
            clothes = f"in {details['clothes']}" if "clothes" in details else ""
            plain = next((e for e in (clothes, link) if self._is_sayable(e.split(), kinds)), "")
            endings = [self._shortened(words, kinds) for words in by_people]
            if is_asked:
                endings.append(self._shortened(details.get("action", "").split(), kinds))
            endings = list(filter(None, endings))
            if is_asked and (not endings or plain == clothes != ""):
                endings.append(plain)
            # Where a verb stands alone, a link that can follow it is kept.
            can_follow = link and not link.split()[0].endswith("ing") and plain == link
            endings = [f"{e} {link}" if can_follow and e.isalpha() else e for e in endings]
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

    def _people_actions(
        self, regions: list[dict[str, Any]], written: Regions
    ) -> list[list[list[str]]]:
        """Return the actions that people gave each region, where it is clear whom they meant."""
        boxes = torch.tensor([region["box"] for region in regions]).reshape(-1, 4)
        kinds = [self.lexicon.kind_of(region["name"]) for region in regions]
        inside = containment(boxes, torch.tensor(written.boxes).reshape(-1, 4).float())[0] > 0.8
        actions: list[list[list[str]]] = [[] for _ in regions]
        for is_inside, action in zip(inside.T, map(self.action_in, written.phrases), strict=True):
            if action and action.kind in kinds:
                is_meant = is_inside & torch.tensor([kind == action.kind for kind in kinds])
                areas = box_area(boxes) * is_meant
                large = (areas > _RIVAL_AREA * areas.max()).nonzero()[:, 0].tolist()
                for row in large if len(large) == 1 or action.is_plural else ():
                    actions[row].append(action.words)
        return actions

    def _shortened(self, words: list[str], kinds: set[str]) -> str:
        """Cut an action after its first object if that is detected, or else after its verb."""
        if words[:1] == ["playing"] and (games := [w for w in words[1:5] if w in _GAMES]):
            return f"playing {games[0]}"
        for other in self.lexicon.names.mentions(words)[:1]:
            between = words[1 : other.start]
            article = next((i for i, word in enumerate(between) if word in _ARTICLES), None)
            link = between if article is None else between[:article]
            # In "doing a trick on a ramp", the name is not the verb's object.
            if set(link) <= _LINKS and FUNCTION_WORDS.isdisjoint(between[len(link) + 1 :]):
                name = " ".join(words[other])
                noun = f"the {name}" if "the" in between else head_of(name)
                if self._is_sayable(ending := [words[0], *link, *noun.split()], kinds):
                    return " ".join(ending)
        return "" if not words or words[0] in TRANSITIVE else words[0]

    def _is_sayable(self, ending: list[str], kinds: set[str]) -> bool:
        """Tell whether an ending mentions one name, and that is of one of these kinds."""
        names = [" ".join(ending[place]) for place in self.lexicon.names.mentions(ending)]
        return len(names) == 1 and self.lexicon.kind_of(names[0]) in kinds
