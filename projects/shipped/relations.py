"""Chooses the tail of a training phrase: the part after the subject, such as "on the table".

A tail is a link ("on") and another object or a place ("table"). The link must agree with the layout
of the two boxes. Links are ranked by how often real phrases, which are Visual Genome's region
descriptions, put them between the two names. A few fixed rules serve as a fallback.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from words import BORROWS, PEOPLE, RENAMED, SKIN, plural, split

from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.structures import Names, Regions

# Places that fill a photo, by their preposition. Any object in a photo of a beach is "on the
# beach".
SCENES = {
    "on": ("beach", "street", "tennis court"),
    "in": (
        "bathroom",
        "bedroom",
        "kitchen",
        "living room",
        "office",
        "room",
        "city",
        "field",
        "park",
    ),
}
# Places that a tail may mention. They seldom have a box, so SigLIP recognises them in the photo.
PLACES = (
    *SCENES["on"],
    *SCENES["in"],
    *("desk", "dirt", "floor", "forest", "garden", "grass", "ground", "hill", "ocean"),
    *("parking lot", "restaurant", "river", "road", "runway", "sand", "sidewalk", "sky", "slope"),
    *("snow", "stadium", "table", "train tracks", "water"),
)
_IN_NO_PLACE = {"forest", "ocean", "sky", "water", *SCENES["on"], *SCENES["in"], *SKIN}
_SURFACES = {"bed", "counter", "couch", "desk", "plate", "shelf", "table"}
_NOT_ON_A_SURFACE = {"person", "chair", "floor", "wall", "shadow", "leg", *_SURFACES} - {"plate"}
# Matches the words between two names, and captures the link. It skips a verb such as "sitting" and
# the second name's adjective, since the boxes cannot verify either.
_LINK = re.compile(
    r"(?:is |are )?(?:\w+(?:ing|ed) )??"
    r"(of|on|in|at|with|has|wearing|holding|riding|above|over|next to|near|by|beside)"
    r"(?: top of| the side of| side of)?(?: an?| the| his| her)?(?: (?!of)\w+)?"
)
_SAME = {"has": "with", "over": "above", "near": "next to", "by": "next to", "beside": "next to"}
_REVERSED = {"wearing": "on", "holding": "held by"}
_BODIES = (
    "person",
    "bear",
    "bird",
    "cat",
    "cow",
    "dog",
    "elephant",
    "giraffe",
    "horse",
    "sheep",
    "zebra",
)
_BODY_PARTS = {
    *SKIN,
    "beak",
    "beard",
    "hoof",
    "horn",
    "mane",
    "paw",
    "tail",
    "trunk",
    "tusk",
    "wing",
}
_VEHICLES = ("airplane", "bicycle", "boat", "bus", "car", "motorcycle", "train", "truck")
_VEHICLE_PARTS = {
    "engine",
    "headlight",
    "license plate",
    "propeller",
    "sail",
    "tail",
    "tire",
    "wheel",
    "wing",
}
_PARTS = _BODY_PARTS | _VEHICLE_PARTS
_BACKDROPS = {
    "building",
    "bush",
    "curtain",
    "fence",
    "forest",
    "hill",
    "mountain",
    "tree",
    "wall",
    "window",
}
_NOT_BESIDE = {
    *PLACES,
    *_BACKDROPS,
    "ceiling",
    "cloud",
    "hat",
    "jacket",
    "pants",
    "shirt",
    "shoe",
    "shorts",
}
# These names are seen from the photo's place but are not in it, as a hill is from a street.
_FAR_OFF = ("cloud", "hill", "mountain", "window")
_RIDDEN = {"bicycle", "elephant", "horse", "motorcycle"}
_STOOD_ON = {"skateboard", "ski", "skis", "snowboard", "surfboard"}
_NESTED = 0.7  # A box is inside another if more than this fraction of its area lies there.
_LEAST_PHRASES = 2


class Tail(NamedTuple):
    link: str
    other: str
    box: int | None = None  # The index of the other object's box, if that lies inside the region.


class Relations:
    def __init__(self, lines: list[str], names: Names) -> None:
        self.singular = {
            plural(name): name for name in names.names if name not in ("glass", "short")
        }
        self.links: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.first_links: dict[str, Counter[str]] = defaultdict(Counter)
        for words in map(split, lines):
            if len(mentions := names.mentions(words)) >= 2:
                first, second = mentions[:2]
                if found := _LINK.fullmatch(" ".join(words[first.stop : second.start])):
                    one, other = (self.kind(" ".join(words[m])) for m in (first, second))
                    self.links[one, other][_SAME.get(found[1], found[1])] += 1
                    self.first_links[one][found[1]] += 1
                    if found[1] in _REVERSED:
                        self.links[other, one][_REVERSED[found[1]]] += 1

    def tails(
        self,
        i: int,
        boxes: np.ndarray,
        names: Sequence[str],
        places: list[str],
        strict: bool = False,
    ) -> list[Tail]:
        """List the tails that suit box i, such as "on the table", the most frequent first.

        Args:
            i: the index of the box to describe.
            boxes: (R, 4), the photo's boxes.
            names: the class name of each box.
            places: the places that the photo shows, the likeliest first.
            strict: allow "on" and "riding" only if box i is placed so as to rest on the other box.
        """
        own, otherwise = self.kind(names[i]), []
        counted: list[tuple[float, Tail]] = []
        for j, name in enumerate(names):
            other = self.kind(name)
            possible = _possible_links(boxes[i], boxes[j], own == "person")
            if strict and not _may_rest_on(boxes[i], boxes[j], own, other):
                possible = [link for link in possible if link not in ("on", "riding")]
            # Avoid tails that state the obvious, as in "a dog with ears".
            is_obvious = "with" in possible and self._is_part(other)
            if other in (own, "picture", "photo") or is_obvious or own in ("ground", "ceiling"):
                continue
            shown = j if "with" in possible else None
            # A box inside another is "on the wall", not "on the walls".
            name = self.singular.get(name, name) if "of" in possible else name
            links = self.links[own, other]
            counted += [(links[link], Tail(link, name, shown)) for link in possible]
            if "of" in possible and other in _SURFACES and own not in {*_NOT_ON_A_SURFACE, *SKIN}:
                otherwise.append(Tail("on", name))
        places = [p for p in places if self.kind(p) != own and own not in _IN_NO_PLACE]
        for rank, place in enumerate(places):
            links = self.links[own, self.kind(place)]
            counted += [(links[link] / (1 + rank), Tail(link, place)) for link in ("on", "in")]
            otherwise += [Tail(link, place) for link in SCENES if place in SCENES[link]]

        if self._is_part(own):
            otherwise = []  # A part, such as a hoof, gets no fallback like "in the park".
        counted.sort(key=lambda pair: -pair[0])
        best: dict[str, Tail] = {}
        for tail in [*(tail for count, tail in counted if count >= _LEAST_PHRASES), *otherwise]:
            best.setdefault(self.kind(tail.other), tail)
        return list(best.values())

    def tails_among(
        self, box: np.ndarray, name: str, objects: Regions, pixels: float
    ) -> list[Tail]:
        """List the tails that relate a box of class `name` to the `objects`, the best first.

        `Tail.box` is an index into `objects`, and `pixels` is the photo's area. An object in PLACES
        that nearly fills the photo counts as the photo's place. An object that has nearly the same
        box as `box` is ignored.
        """
        iou = pairwise_iou(box[None], objects.boxes, 0)[0]
        is_scene = [area(other) > 0.8 * pixels for other in objects.boxes]
        scenes = [name for name in compress(objects.phrases, is_scene) if name in PLACES]
        places = scenes[:1] if area(box) <= 0.8 * pixels and name not in _FAR_OFF else []
        rows = [j for j, n in enumerate(objects.phrases) if iou[j] < 0.7 and n not in scenes]
        boxes, names = np.vstack([objects.boxes[rows], box]), [objects.phrases[j] for j in rows]
        tails = self.tails(len(rows), boxes, [*names, name], places, strict=True)
        tails = tails or self._by_layout(box, self.kind(name), boxes[:-1], names)[:1]
        return [t if t.box is None else t._replace(box=rows[t.box]) for t in tails]

    def _by_layout(
        self, box: np.ndarray, kind: str, boxes: np.ndarray, names: list[str]
    ) -> list[Tail]:
        """Return "of", "behind" and "next to" tails from the layout of the boxes alone.

        This is the fallback for pairs of names that few real phrases link.
        """
        tails = []
        for other, name in sorted(zip(boxes, names, strict=True), key=lambda pair: area(pair[0])):
            links, other_kind = _possible_links(box, other, False), self.kind(name)
            if other_kind == kind:
                continue
            if kind in _PARTS:
                owners = _BODIES * (kind in _BODY_PARTS) + _VEHICLES * (kind in _VEHICLE_PARTS)
                link, holds = "of", "of" in links and other_kind in owners
            elif kind in _BACKDROPS:
                is_in_front = _shared(box, other) > 0.3 * area(other) and other[3] > box[3]
                link, holds = "behind", is_in_front and other_kind in _BODIES + _VEHICLES
            else:
                are_things = {kind, other_kind}.isdisjoint({*_NOT_BESIDE, *_PARTS})
                link, holds = "next to", are_things and _is_beside(box, other)
            if holds:
                tails.append(Tail(link, name))
        return tails

    def _is_part(self, kind: str) -> bool:
        links = self.first_links[kind]
        return kind in SKIN or links["of"] > links.total() / 4

    def kind(self, name: str) -> str:
        """Return the name under which this name's links are counted, such as "person" for "men"."""
        name = self.singular.get(name, name)
        name = RENAMED.get(name, name)
        return "person" if name in PEOPLE else RENAMED.get(b := BORROWS.get(name, name), b)


def _possible_links(box: np.ndarray, other: np.ndarray, is_person: bool) -> list[str]:
    overlap = np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2])
    shared, size = _shared(box, other), (box[2:] - box[:2]).min()
    is_higher = box[1] + box[3] < other[1] + other[3]
    if shared > _NESTED * area(box) and area(box) < 0.8 * area(other):
        return ["of", "on", "in", "at", "held by"]
    if shared > _NESTED * area(other):
        on_it = ["on", "riding"] if is_higher else []
        return ["with", "holding", *on_it, *(["wearing", "in"] if is_person else [])]
    if shared > 0:
        return ["holding", "held by", "at", *(["on", "riding", "above"] if is_higher else [])]
    return ["next to"] if overlap.min() > -size / 2 else []


def _may_rest_on(box: np.ndarray, other: np.ndarray, kind: str, other_kind: str) -> bool:
    """Return whether `box` is placed so that its object could rest on the object in `other`.

    This distinguishes a rider from someone who stands behind the horse, or holds the skateboard.
    """
    x, width, height = (box[0] + box[2]) / 2, other[2] - other[0], box[3] - box[1]
    is_over = other[0] < x < other[2]
    if kind != "person":
        if other_kind in _SURFACES - {"plate"} and area(box) > 0.4 * area(other):
            return False
        is_inside = "of" in _possible_links(box, other, False)
        return is_inside or (is_over and other[1] < box[3] < other[3] + 0.1 * height)
    if other_kind in _RIDDEN:
        is_centred = abs(x - (other[0] + other[2]) / 2) < 0.3 * max(width, box[2] - box[0])
        return is_centred and area(box) > 0.1 * area(other) and box[1] < other[1] + 0.2 * height
    if other_kind in _STOOD_ON:
        return (other[1] + other[3]) / 2 > box[1] + 0.75 * height
    is_furniture = other_kind in _SURFACES - {"bed", "couch"}
    return is_over and not is_furniture and box[3] < other[3] + 0.2 * height


def _is_beside(box: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two boxes of similar size are side by side, with their bottoms about level."""
    width, height = np.minimum(box[2:] - box[:2], other[2:] - other[:2])
    gap = max(box[0], other[0]) - min(box[2], other[2])
    is_level = abs(box[3] - other[3]) < 0.5 * height
    return is_level and abs(gap) < 0.5 * width and 1 / 6 < area(box) / area(other) < 6


def _shared(box: np.ndarray, other: np.ndarray) -> float:
    return (np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2])).clip(min=0).prod()


def area(box: np.ndarray) -> float:
    return (box[2:] - box[:2]).prod()
