"""Writes model-labelled phrases for boxes that have only a class name, or a few words.

A phrase has a head, such as "a black dog", and may have a tail, such as "on the grass". Every part
is checked against the photo: a colour against the box's pixels, any other adjective or a verb by
SigLIP, and a tail against the photo's other boxes or the place that SigLIP recognises.

"Real phrases" are Visual Genome's region descriptions, which people wrote.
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
_NOT_CHECKED = {  # SigLIP cannot verify these words from a box alone.
    *("one", "two", "three", "four", "five", "some", "several", "many", "numerous", "multiple"),
    *("left", "right", "front", "back", "rear", "top", "bottom", "side", "very", "this", "and"),
}
_NOT_BEFORE_A_SUBJECT = ("and", "are", "at", "her", "his", "in", "is", "of", "on", "with")
_ARTICLES = ("a", "an", "the")
# The next four thresholds are in SigLIP's logits, relative to the dataset's mean photo or box.
_PLACE_SEEN = 5.0
_DETAIL_SEEN = 1.0  # The margin that "a wooden table" needs over "a table".
_GENDER_SEEN = 0.7
_CHILD_SEEN = 2.0  # The margin over the adult's name. It is high, as SigLIP favours "a boy".
_LEAST_AREA = 0.015  # A fraction of the photo. SigLIP cannot resolve details in a smaller box.


class Detail(NamedTuple):
    """Holds the words that describe a phrase's subject, as in "a wooden table" or "a dog running".

    `before` has the words that precede the subject's name, and `after` the words that follow it.
    """

    before: list[str]
    after: list[str]
    vector: Tensor  # SigLIP's embedding of the phrase, minus its embedding of "a NAME".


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
            names: the class names.
            lines: real phrases, in which the colours and relations of each name are counted.
            bank: each name's phrases, from which adjectives and verbs are taken.
            embed: a function that returns SigLIP's embedding of a text.
            odd_colour: a name never gets a colour that makes up less than this fraction of the
                colour words used for that name in `lines`.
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
        """Write two phrases for each of R boxes, and return them as 2R regions.

        Args:
            bgr: the photo (H, W, 3).
            regions: the boxes, with class names as their phrases.
            embeddings: (1 + R, C), SigLIP's embeddings of the whole photo and of the boxes, centred
                and scaled so that a dot product with a text's embedding is a logit.
            merged: whether one box may cover several objects of its class, as in ADE20K.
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
        """Write two phrases for each box, with tails that mention only the given `objects`.

        The phrases of `regions` and `objects` are class names. `embeddings` (1 + R, C) are
        SigLIP's, of the whole photo and of the R regions. Each box occurs twice in the result.
        """
        named, phrases = name_pixels(bgr), []
        others = self._heads(named, objects)
        for i, head in enumerate(self._heads(named, regions)):
            box, name = regions.boxes[i], regions.phrases[i]
            tails = self.relations.tails_among(box, name, objects, bgr.size / 3)
            seen = embeddings[i + 1] if area(box) > _LEAST_AREA * bgr.size / 3 else None
            phrases += self._two_phrases(head, name, seen, tails, others)
        return Regions(regions.boxes.repeat(2, axis=0), phrases)

    def mend_among(self, bgr: np.ndarray, regions: Regions, objects: Regions) -> Regions:
        """Filter and extend human-written phrases, so that they mention only the given `objects`.

        A phrase that ends with its subject is kept, and gains a tail if one applies. A phrase such
        as "a man in a hat" is kept if the clothing is among the objects. Any other phrase is
        dropped, since its box may cover two objects, or it may mention one that is not in
        `objects`.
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
        """Replace each box's class name by its preferred synonym, or by a more specific name.

        On a large enough box, SigLIP may turn "person" into "man", "woman", "boy" or "girl". With
        `merged`, it may make any other name plural. `pixels` is the photo's area.
        """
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
        """Add a tail, if one applies, to each phrase that ends with its subject, like "a dog"."""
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
        """Return each region's [colour, name], or [name] if it has no clear colour.

        `named` (H, W) holds each pixel's colour, from `name_pixels`.
        """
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
        """Write two phrases for one box: one with the best tail, and one with the second best.

        A single tail serves for both. If SigLIP confirms a `Detail` in the box's `embedding`, the
        second phrase has that detail instead of the colour. `others` are the heads of the boxes
        that a tail may refer to.
        """
        first, second = [*tails[:2], *tails[:1], None, None][:2]
        detail = embedding is not None and self._best_detail(name, embedding)
        detailed = [*detail.before, name, *detail.after] if detail else head
        return [_phrase(head, first, others), _phrase(detailed, second, others)]

    def _places(self, embeddings: Tensor, i: int) -> list[str]:
        """Return the PLACES that SigLIP recognises in the photo, the likeliest for box i first."""
        photo, box = embeddings[[0, i + 1]] @ self.places.T
        seen = (photo > _PLACE_SEEN) & (photo + box > (photo + box).max() - 4)
        return [PLACES[k] for k in (photo + box).argsort(descending=True).tolist() if seen[k]]

    def _colour(self, name: str, found: dict[str, float]) -> list[str]:
        """Return a list of the colour that covers over half of the box, or an empty list.

        `found` is each colour's fraction of the box. The list is also empty for names that take no
        colour, such as people, and if real phrases rarely give this name that colour.
        """
        colour, usual = max(found, key=found.__getitem__), self.colours[BORROWS.get(name, name)]
        is_odd = usual.total() >= 10 and usual[colour] < self.odd_colour * usual.total()
        is_plain = found[colour] > 0.5 and name not in {colour, *PEOPLE, *SKIN, *self.colourless}
        return [colour] if is_plain and not is_odd else []

    def _best_detail(self, name: str, embedding: Tensor) -> Detail | None:
        details = self.details.get(name) or self.details.get(BORROWS.get(name, name), [])
        best = max(details, key=lambda detail: (detail.vector @ embedding).item(), default=None)
        return best if best and best.vector @ embedding > _DETAIL_SEEN else None

    def _kind_of_person(self, embedding: Tensor) -> str:
        """Return "man", "woman", "boy" or "girl" if SigLIP is confident, and otherwise "person"."""
        lead = sum(self._fit(*pair, embedding) for pair in zip(MALE, FEMALE, strict=True)) / 2
        adult, child = MALE if lead > 0 else FEMALE
        if abs(lead) < _GENDER_SEEN:
            return "person"
        return child if self._fit(child, adult, embedding) > _CHILD_SEEN else adult

    def _fit(self, name: str, rival: str, embedding: Tensor) -> float:
        """Return SigLIP's logit for `name` minus that for `rival`, or 0 if `name` is not listed."""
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
    """Join a head, such as ["red", "car"], and a tail, such as "on the road", into a phrase.

    `heads` has the head of each box that the tail may refer to. The tail's object keeps its
    adjectives only if it lies inside the region, as in "a man in a red hat".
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
