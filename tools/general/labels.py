"""Model-labelled phrases for boxes that people gave only a class.

A box gets the phrases about its class that SigLIP finds nearest to it, of those that the photo
bears out: their colours must be in the box, and the other things that they name in the photo.
It also gets one that links it to a box which it overlaps.
"""

import re
from dataclasses import dataclass

import numpy as np
import torch
from colours import COLOUR_WORDS, name_pixels, shares
from relations import Relations
from torch import Tensor
from torch.nn import functional as F
from words import FEMALE, MALE, PEOPLE, RENAMED, SKIN, plural

from densecap_d2.structures import Names, Regions

# Classes of which few phrases speak, and the names whose phrases they borrow.
BORROWS = {
    "airplane": "plane",
    "donut": "doughnut",
    "fire hydrant": "hydrant",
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
_NOT_ONE_OF_MANY = """
    bread broccoli ceiling cheese dirt feet floor food fur graffiti grass gravel ground hair hay ice
    juice land luggage meat milk ocean pavement rice sand sauce sea sky smoke snow teeth water wine
""".split()  # noqa: SIM905
_COUNTS = {"one", "two", "three", "four", "five", "some", "several", "many", "numerous", "multiple"}
_BARE_PLACE = re.compile(  # As in "a cow in field".
    r"\b(in|on|at|near|over|under|behind|above|along) "
    r"(?!(an?|the|his|her|its?|front|top|display|of|to|in|on|at|two)\b)"
)
_SEEN_NAMES = 8  # So many of SigLIP's best names for a photo count as being there.
_WORD_BONUS = 0.003  # Added to a phrase's cosine for each word after its name.
_FEW = 4  # Of fewer candidates, even the best is a guess.


@dataclass
class Phrase:
    before: list[str]  # The words before its name,
    after: list[str]  # and after it.
    others: set[str]  # The other things that it names.
    vector: Tensor


class Labeller:
    def __init__(
        self,
        names: Names,
        bank: dict[str, list[str]],
        vectors: dict[str, Tensor],
        relations: Relations,
    ) -> None:
        """`bank` has each name's phrases, and `vectors` their embeddings and each "a NAME"'s."""
        self.names, self.relations = names, relations
        self.name_vectors = torch.stack([vectors[f"a {name}"] for name in names.names])
        self.bank = {
            name: [self._parse(text, vectors[text]) for text in texts]
            for name, texts in bank.items()
        }

    def label(self, bgr: np.ndarray, regions: Regions, embeddings: Tensor, merged: bool) -> Regions:
        """From boxes with classes to two phrases for each.

        `embeddings` are the centred ones of the photo, and then of its boxes. With `merged`, a box
        may hold several things of its class.
        """
        boxes, named = regions.boxes, name_pixels(bgr)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / named.size
        colours = [shares(named, box) for box in boxes]
        photo_fits, *fits = embeddings @ self.name_vectors.T
        classes = [
            self._kind_of_person(fit, area) if name == "person" else RENAMED.get(name, name)
            for name, fit, area in zip(regions.phrases, fits, areas, strict=True)
        ]
        there = {self.names.names[i] for i in photo_fits.topk(_SEEN_NAMES).indices.tolist()}
        there |= {*classes, *(BORROWS.get(name, name) for name in classes)}
        there |= set(map(plural, there))

        phrases = []
        for i, partner in enumerate(self.relations.partners(boxes, classes)):
            name = classes[i]
            sources = {name: name, BORROWS.get(name, name): name}
            if merged and areas[i] > 0.03:
                sources[plural(name)] = plural(name)
            in_view = F.normalize(embeddings[i + 1] + embeddings[0] / 3, dim=0)
            nearest = self._nearest(sources, in_view, there, colours[i])
            plain = _plain(name, colours[i])
            own = [*nearest[: 2 if len(nearest) >= _FEW else 1], plain, plain]
            if partner:
                link, j = partner
                is_inside = areas[j] < areas[i]  # Only then can the region show the other's colour.
                other = _plain(classes[j], colours[j] if is_inside else {})
                other = other if is_inside or link == "of" else re.sub("^an? ", "the ", other)
                own.insert(
                    0, f"{re.sub('^an? ', 'the ', plain) if link == 'of' else plain} {link} {other}"
                )
            phrases += own[:2]
        return Regions(boxes.repeat(2, axis=0), phrases)

    def _nearest(
        self, sources: dict[str, str], embedding: Tensor, there: set[str], colours: dict[str, float]
    ) -> list[str]:
        """The phrases that the photo bears out, best first. `sources` maps their names to ours."""
        candidates = [
            (
                (phrase.vector @ embedding).item() + _WORD_BONUS * len(phrase.after),
                _with_article(phrase.before, name, phrase.after),
            )
            for source, name in sources.items()
            for phrase in self.bank.get(source, ())
            if phrase.others <= there
            and _colours_hold(phrase, name, colours)
            and not _COUNTS & set(phrase.before)
        ]
        return list(dict.fromkeys(text for _, text in sorted(candidates, reverse=True)))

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
    if name in SKIN:
        return not own and not other
    if name in PEOPLE:
        return not own and all(share > 0.3 for share in other)
    if phrase.after[:1] in (["is"], ["are"]):
        own, other = own + other, []
    return not other and (not own or (min(own) > 0.2 and sum(own) > 0.45))


def _plain(name: str, colours: dict[str, float]) -> str:
    """The name, with its colour if one covers most of the box."""
    main = [c for c, share in colours.items() if share > 0.5 and name not in {c, *PEOPLE, *SKIN}]
    return _with_article(main, name, [])


def _with_article(before: list[str], name: str, after: list[str]) -> str:
    """One form for all labels, where the phrases have "the", "a" or nothing as it came."""
    after = _BARE_PLACE.sub(r"\1 the ", " ".join(after)).split()
    words = [*(word for word in before if word not in ("a", "an", "the")), name, *after]
    is_plural = name.endswith("s") and not name.endswith(("ss", "us"))
    if is_plural or name in _NOT_ONE_OF_MANY or after[:1] == ["is"]:
        return " ".join(["the", *words])
    return " ".join(["an" if words[0][0] in "aeiou" else "a", *words])
