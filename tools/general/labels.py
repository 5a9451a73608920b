"""Model-labelled phrases for boxes that people gave only a class.

A box gets the phrases about its class that SigLIP finds nearest to it, of those that the photo
bears out: their colours must be in the box, and the other things that they name in the photo.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from colours import COLOUR_WORDS, name_pixels, shares
from torch import Tensor
from torch.nn import functional as F
from words import RENAMED, plural

from densecap_d2.structures import Names

# Classes of which few phrases speak, and the names whose phrases they borrow.
BORROWS = {
    "armchair": "chair",
    "baseball bat": "bat",
    "baseball glove": "glove",
    "bathtub": "tub",
    "bicycle": "bike",
    "cell phone": "phone",
    "coffee table": "table",
    "couch": "sofa",
    "countertop": "counter",
    "cushion": "pillow",
    "dining table": "table",
    "floor": "ground",
    "handbag": "purse",
    "potted plant": "plant",
    "road": "street",
    "sea": "ocean",
    "skyscraper": "building",
    "sports ball": "ball",
    "swivel chair": "chair",
    "tennis racket": "racket",
    "tv": "television",
    "wine glass": "glass",
}
MALE, FEMALE = ("man", "boy"), ("woman", "girl")
PEOPLE = {"person", "people", "child", *MALE, *FEMALE}
_NOT_ONE_OF_MANY = {
    "broccoli",
    "ceiling",
    "floor",
    "food",
    "grass",
    "ground",
    "land",
    "sand",
    "sea",
    "sky",
    "water",
}
_COUNTS = {"one", "two", "three", "four", "five", "some", "several", "many", "numerous", "multiple"}
_BARE_PLACE = re.compile(  # As in "a cow in field".
    r"\b(in|on|at|near|over|under|behind|above|along) "
    r"(?!(an?|the|his|her|its?|front|top|display|of|to|in|on|at|two)\b)"
)
_SEEN_NAMES = 12  # So many of SigLIP's best names for a box, or a photo, count as being there.


@dataclass
class Phrase:
    before: list[str]  # The words before its name,
    after: list[str]  # and after it.
    others: set[str]  # The other things that it names.
    vector: Tensor


class Labeller:
    def __init__(
        self, names: Names, bank: dict[str, list[str]], vectors: dict[str, Tensor]
    ) -> None:
        """`bank` has each name's phrases, and `vectors` their embeddings and each "a NAME"'s."""
        self.names = names
        self.name_vectors = torch.stack([vectors[f"a {name}"] for name in names.names])
        self.bank = {
            name: [self._parse(text, vectors[text]) for text in texts]
            for name, texts in bank.items()
        }

    def label(
        self,
        bgr: np.ndarray,
        boxes: np.ndarray,
        classes: Sequence[str],
        embeddings: Tensor,
        merged: bool,
    ) -> list[list[str]]:
        """Each box's phrases. `embeddings` are the centred ones of the photo, then of its boxes.

        With `merged`, a box may hold several things of its class.
        """
        classes = [RENAMED.get(name, name) for name in classes]
        fits = embeddings @ self.name_vectors.T
        seen = [
            {self.names.names[i] for i in row} for row in fits.topk(_SEEN_NAMES).indices.tolist()
        ]
        there = {*classes, *(BORROWS.get(name, name) for name in classes), *seen[0]}
        there |= set(map(plural, there)) | ({"person"} & there and PEOPLE - {*MALE, *FEMALE})
        named, labels = name_pixels(bgr), []
        for i, (box, name) in enumerate(zip(boxes, classes, strict=True), 1):
            area = np.prod(box[2:] - box[:2]) / named.size
            if name == "person":
                name = self._kind_of_person(fits[i], area)
            options = {name: name, BORROWS.get(name, name): name}
            if merged and area > 0.03:
                options[plural(name)] = plural(name)
            colours, in_view = (
                shares(named, box),
                F.normalize(embeddings[i] + embeddings[0] / 3, dim=0),
            )
            candidates = [
                ((phrase.vector @ in_view).item(), _with_article(phrase.before, said, phrase.after))
                for source, said in options.items()
                for phrase in self.bank.get(source, ())
                if phrase.others <= there | seen[i]
                and _colours_hold(phrase, said, colours)
                and not _COUNTS & set(phrase.before)
            ]
            best = list(dict.fromkeys(text for _, text in sorted(candidates, reverse=True)))[:2]
            # Of a few candidates, even the best is a guess.
            labels.append(best if len(candidates) >= 8 else [*best[:1], _plain(name, colours)])
        return labels

    def _kind_of_person(self, fits: Tensor, area: float) -> str:
        """A man or a woman only where that is clear."""
        male, female = (
            {k: fits[self.names.ids[k]].item() for k in kinds} for kinds in (MALE, FEMALE)
        )
        if area < 0.015 or abs(max(male.values()) - max(female.values())) < 0.006:
            return "person"
        return max(male | female, key=(male | female).__getitem__)

    def _parse(self, text: str, vector: Tensor) -> Phrase:
        words = text.split()
        subject, *others = self.names.mentions(words)
        other_names = {" ".join(words[other]) for other in others}
        return Phrase(words[: subject.start], words[subject.stop :], other_names, vector)


def _colours_hold(phrase: Phrase, name: str, colours: dict[str, float]) -> bool:
    """A colour after the name is another thing's, and can be checked only if it is worn."""
    own, other = (
        [colours[COLOUR_WORDS[word]] for word in words if word in COLOUR_WORDS]
        for words in (phrase.before, phrase.after)
    )
    if name in PEOPLE:
        return not own and all(share > 0.3 for share in other)
    if phrase.after[:1] in (["is"], ["are"]):
        own, other = own + other, []
    return not other and (not own or (min(own) > 0.2 and sum(own) > 0.45))


def _plain(name: str, colours: dict[str, float]) -> str:
    """The name, with its colour if one covers most of the box."""
    colour = max(colours, key=colours.__getitem__)
    is_coloured = colours[colour] > 0.5 and name not in PEOPLE | {colour}
    return _with_article([colour] if is_coloured else [], name, [])


def _with_article(before: list[str], name: str, after: list[str]) -> str:
    """One form for all labels, where the phrases have "the", "a" or nothing as it came."""
    after = _BARE_PLACE.sub(r"\1 the ", " ".join(after)).split()
    words = [*(word for word in before if word not in ("a", "an", "the")), name, *after]
    is_plural = name.endswith("s") and not name.endswith(("ss", "us"))
    if is_plural or name in _NOT_ONE_OF_MANY or after[:1] == ["is"]:
        return " ".join(["the", *words])
    return " ".join(["an" if words[0][0] in "aeiou" else "a", *words])
