"""Model-labelled phrases for boxes that people gave only a class, or a few words.

Every part of a phrase is checked: a colour against the box's pixels, another adjective or a verb
by SigLIP, and another thing against the photo's other boxes or the place that SigLIP sees.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import torch
from colours import COLOUR_WORDS, name_pixels, shares
from relations import PLACES, Relations, Tail, area
from torch import Tensor
from words import BORROWS, FEMALE, MALE, PEOPLE, RENAMED, SKIN, plural, split

from densecap_d2.structures import Names, Regions

_NO_INDEFINITE_ARTICLE = """
    bread broccoli cattle ceiling cheese children dirt feet floor food fur graffiti grass gravel
    ground hair hay ice juice land luggage meat men milk ocean pavement people rice sand sauce sea
    sky smoke snow teeth water wine women
""".split()  # noqa: SIM905
_NOT_CHECKED = {  # SigLIP cannot tell these from a box alone.
    *("one", "two", "three", "four", "five", "some", "several", "many", "numerous", "multiple"),
    *("left", "right", "front", "back", "rear", "top", "bottom", "side", "very", "this", "and"),
}
_NOT_BEFORE_A_SUBJECT = ("and", "are", "at", "her", "his", "in", "is", "of", "on", "with")
_ARTICLES = ("a", "an", "the")
# These are in SigLIP's logits, above those of the source's average photo or box.
_PLACE_SEEN = 5.0
_DETAIL_SEEN = 1.0  # Beyond the name's own.
_GENDER_SEEN = 0.7
_CHILD_SEEN = 2.0  # SigLIP leans to "a boy".
_LEAST_AREA = 0.015  # Of the photo. SigLIP sees no details in a smaller box.


class Detail(NamedTuple):
    """What a real phrase says of its name alone, as in "a wooden table" and "a dog running"."""

    before: list[str]
    after: list[str]
    vector: Tensor  # The phrase's embedding, less that of "a NAME".


class Labeller:
    def __init__(
        self,
        names: Names,
        lines: list[str],
        bank: dict[str, list[str]],
        embed: Callable[[str], Tensor],
        odd_colour: float = 0.03,
        colourless: Collection[str] = (),
    ) -> None:
        """
        Args:
            names: what things are called.
            lines: real phrases.
            bank: each name's phrases, from which adjectives and verbs are taken.
            embed: gives SigLIP's embedding of a text.
            odd_colour: a name gets no colour that has under this share of its colours in `lines`.
            colourless: names that never get a colour.
        """
        self.names, self.embed = names, embed
        self.odd_colour, self.colourless = odd_colour, colourless
        self.relations = Relations(lines, names)
        self.places = torch.stack([embed(f"a {place}") for place in PLACES])
        self.details = {
            name: [detail for text in texts if (detail := self._detail(name, text))]
            for name, texts in bank.items()
        }
        self.colours: dict[str, Counter[str]] = defaultdict(Counter)
        for words in map(split, lines):
            subject = names.subject(words)
            said = (COLOUR_WORDS[word] for word in words[: subject.start] if word in COLOUR_WORDS)
            self.colours[" ".join(words[subject])].update(said)

    def label(self, bgr: np.ndarray, regions: Regions, embeddings: Tensor, merged: bool) -> Regions:
        """Turn boxes with classes into boxes with two phrases each.

        `embeddings` are those of the photo and then of its boxes, as `embed_boxes` gives them. With
        `merged`, a box may hold several things of its class.
        """
        boxes, classes = self.refine(regions, embeddings, bgr.size / 3, merged)
        heads = self._heads(name_pixels(bgr), Regions(boxes, classes))
        phrases = []
        for i, name in enumerate(classes):
            tails = self.relations.tails(i, boxes, classes, self._places(embeddings, i))
            seen = embeddings[i + 1] if area(boxes[i]) > _LEAST_AREA * bgr.size / 3 else None
            phrases += self._two_phrases(heads[i], name, seen, tails, heads)
        return Regions(boxes.repeat(2, axis=0), phrases)

    def label_among(
        self, bgr: np.ndarray, regions: Regions, embeddings: Tensor, objects: Regions
    ) -> Regions:
        """Give each named box two phrases, which mention nothing but one of these objects."""
        named, phrases = name_pixels(bgr), []
        others = self._heads(named, objects)
        for i, head in enumerate(self._heads(named, regions)):
            box, name = regions.boxes[i], regions.phrases[i]
            tails = self.relations.tails_among(box, name, objects, bgr.size / 3)
            seen = embeddings[i + 1] if area(box) > _LEAST_AREA * bgr.size / 3 else None
            phrases += self._two_phrases(head, name, seen, tails, others)
        return Regions(regions.boxes.repeat(2, axis=0), phrases)

    def mend_among(self, bgr: np.ndarray, regions: Regions, objects: Regions) -> Regions:
        """Keep people's phrases of one thing, with a tail, and those of what a person wears.

        The others have the box of two things, or mention something that is not among the objects.
        """
        others, kept = self._heads(name_pixels(bgr), objects), []
        kinds = set(map(self.relations.kind, objects.phrases))
        for box, words in zip(regions.boxes, map(split, regions.phrases), strict=True):
            subject, *more = self.names.mentions(words)
            name, rest = " ".join(words[subject]), words[subject.stop :]
            if not {*words[: subject.start]}.isdisjoint(_NOT_BEFORE_A_SUBJECT) or subject.start > 3:
                continue
            if not rest:
                tails = self.relations.tails_among(box, name, objects, bgr.size / 3)
                kept.append((box, _phrase(words, next(iter(tails), None), others)))
            elif len(more) == 1 and more[0].stop == len(words) and rest[0] in ("in", "wearing"):
                other = self.relations.kind(" ".join(words[more[0]]))
                if other in kinds and self.relations.links["person", other]["wearing"]:
                    kept.append((box, " ".join(words)))
        return Regions(np.array([box for box, _ in kept]).reshape(-1, 4), [p for _, p in kept])

    def refine(self, regions: Regions, embeddings: Tensor, pixels: float, merged: bool) -> Regions:
        """Give each class its one name, or a closer one that SigLIP sees, such as "woman"."""
        classes = []
        for box, name, seen in zip(*regions, embeddings[1:], strict=True):
            name, is_large = RENAMED.get(name, name), area(box) > _LEAST_AREA * pixels
            if name == "person" and is_large:
                name = self._kind_of_person(seen)
            elif merged and is_large and self._fit(plural(name), name, seen) > 1:
                name = plural(name)
            classes.append(name)
        return Regions(regions.boxes, classes)

    def extend(self, regions: Regions, embeddings: Tensor) -> Regions:
        """Give a tail to each phrase that ends with its name, as "a black dog" does."""
        words = [split(phrase) for phrase in regions.phrases]
        subjects = [self.names.subject(each) for each in words]
        classes = [" ".join(each[s]) for each, s in zip(words, subjects, strict=True)]
        heads = [each[: s.stop] for each, s in zip(words, subjects, strict=True)]
        phrases = list(regions.phrases)
        for i, head in enumerate(heads):
            tails = self.relations.tails(i, regions.boxes, classes, self._places(embeddings, i))
            if tails and head == words[i]:
                phrases[i] = _phrase(head, tails[0], heads)
        return Regions(regions.boxes, phrases)

    def _heads(self, named: np.ndarray, regions: Regions) -> list[list[str]]:
        """Return each region's name, after its colour if it has a plain one."""
        return [
            [*self._colour(name, shares(named, box)), name]
            for box, name in zip(*regions, strict=True)
        ]

    def _two_phrases(
        self,
        head: list[str],
        name: str,
        embedding: Tensor | None,
        tails: list[Tail],
        others: list[list[str]],
    ) -> list[str]:
        """Word two phrases, the second with the next best tail and perhaps a detail."""
        first, second = [*tails[:2], *tails[:1], None, None][:2]
        detail = embedding is not None and self._best_detail(name, embedding)
        detailed = [*detail.before, name, *detail.after] if detail else head
        return [_phrase(head, first, others), _phrase(detailed, second, others)]

    def _places(self, embeddings: Tensor, i: int) -> list[str]:
        """Return the places that SigLIP sees in the photo, by how well box i fits them too."""
        photo, box = embeddings[[0, i + 1]] @ self.places.T
        seen = (photo > _PLACE_SEEN) & (photo + box > (photo + box).max() - 4)
        return [PLACES[k] for k in (photo + box).argsort(descending=True).tolist() if seen[k]]

    def _colour(self, name: str, found: dict[str, float]) -> list[str]:
        """Return the colour that covers most of the box, unless nobody calls such a thing so."""
        colour, usual = max(found, key=found.__getitem__), self.colours[BORROWS.get(name, name)]
        is_odd = usual.total() >= 10 and usual[colour] < self.odd_colour * usual.total()
        is_plain = found[colour] > 0.5 and name not in {colour, *PEOPLE, *SKIN, *self.colourless}
        return [colour] if is_plain and not is_odd else []

    def _best_detail(self, name: str, embedding: Tensor) -> Detail | None:
        details = self.details.get(name) or self.details.get(BORROWS.get(name, name), [])
        best = max(details, key=lambda detail: (detail.vector @ embedding).item(), default=None)
        return best if best and best.vector @ embedding > _DETAIL_SEEN else None

    def _kind_of_person(self, embedding: Tensor) -> str:
        """Call a person a man, a woman or a child only where SigLIP is clear about it."""
        lead = sum(self._fit(*pair, embedding) for pair in zip(MALE, FEMALE, strict=True)) / 2
        adult, child = MALE if lead > 0 else FEMALE
        if abs(lead) < _GENDER_SEEN:
            return "person"
        return child if self._fit(child, adult, embedding) > _CHILD_SEEN else adult

    def _fit(self, name: str, rival: str, embedding: Tensor) -> float:
        """Return how much better a name fits than its rival, or 0 if the model lacks it."""
        if name not in self.names.ids:
            return 0
        return ((self.embed(f"a {name}") - self.embed(f"a {rival}")) @ embedding).item()

    def _detail(self, name: str, text: str) -> Detail | None:
        words = text.split()
        subject = self.names.subject(words)
        before = [word for word in words[: subject.start] if word not in _ARTICLES]
        after = words[subject.stop :]
        is_verb = len(after) == 1 and after[0].endswith("ing")
        if {*before} & {*_NOT_CHECKED, *COLOUR_WORDS} or not (is_verb or (before and not after)):
            return None
        return Detail(before, after, self.embed(text) - self.embed(f"a {name}"))


def _phrase(head: list[str], tail: Tail | None, heads: list[list[str]]) -> str:
    """Join a thing and its tail, such as "on the road", into a phrase.

    The other thing keeps its adjectives only if the region shows it, as in "a man in a red hat".
    """
    if tail is None:
        return _with_article(head)
    if tail.link == "of":
        return f"{_with_article(head, 'the')} of {_with_article([tail.other])}"
    if tail.link not in ("on", "at", "above", "next to") and tail.box is not None:
        other = _with_article(heads[tail.box]).removeprefix("the ")
        return f"{_with_article(head)} {tail.link} {other}"
    if tail.link in ("holding", "held by", "riding") or tail.other in PEOPLE:
        return f"{_with_article(head)} {tail.link} {_with_article([tail.other])}"
    return f"{_with_article(head)} {tail.link} the {tail.other.removeprefix('dining ')}"


def _with_article(words: list[str], article: str = "") -> str:
    text = re.sub(r"^(an?|the|this|one|his|her|their|its) ", "", " ".join(words))
    if re.match(r"(two|three|four|five|several|some|many|another) ", text):
        return text
    name = text.split()[-1]
    if re.search("[^su]s$", name) or name in _NO_INDEFINITE_ARTICLE:
        article = "the"
    return f"{article or ('an' if text[0] in 'aeiou' else 'a')} {text}"
