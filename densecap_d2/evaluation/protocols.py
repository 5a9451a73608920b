"""The published ways of scoring, as data. docs/scoring.md compares them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ..structures import TOKENIZERS, RegionFilter, Regions

IOU_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7)
METEOR_THRESHOLDS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)

# Takes an image's labelled regions, width and height, and gives the regions to score against.
Prepare = Callable[[Regions, float, float], Regions]


@dataclass(frozen=True)
class Protocol:
    """Holds the rules in which the published evaluations differ."""

    name: str
    # Takes all phrases of the dataset's three splits, and returns the function that prepares each
    # image's ground truth.
    ground_truth: Callable[[Iterable[str]], Prepare]
    # Takes predicted boxes (P, 4) in original pixels and the image's width and height, and returns
    # the boxes in the coordinates of the prepared ground truth.
    frame: Callable[[np.ndarray, float, float], np.ndarray] = lambda boxes, width, height: boxes
    # Added to every length in IoU: 1 where x2 and y2 are the last pixel inside a box.
    pixel: int = 0
    # Whether IoU and recall must exceed their thresholds, or only reach them.
    strict: bool = True
    recall_levels: tuple[float, ...] = tuple(i / 99 for i in range(100))
    # Whether merging counts a box's neighbours afresh after each cluster.
    recount: bool = False
    # Whether a prediction that overlaps nothing takes the image's last cluster, so that no later
    # prediction can match that cluster.
    miss_uses_last: bool = False
    # Whether captions go through Stanford's PTB tokeniser before METEOR.
    ptb: bool = True

    def passes(self, values: np.ndarray, threshold: float) -> np.ndarray:
        return values > threshold if self.strict else values >= threshold


FCLN_SIDE = 720
FCLN_UNKNOWN = "<UNK>"
_FCLN_MAX_WORDS = 15
_FCLN_MIN_COUNT = 15
_FCLN_SPELLINGS = str.maketrans(
    {"½": "half", "¢": "cent", "°": " degree", "ç": "c", "û": "u", "é": "e", "è": "e"}
)


def _fcln_words(phrase: str) -> list[str]:
    return TOKENIZERS["ascii"](phrase if phrase.isascii() else phrase.translate(_FCLN_SPELLINGS))


def _fcln_scale(boxes: np.ndarray, width: float, height: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes' top left corners and sizes in DenseCap's coordinates.

    DenseCap resizes a picture to a long side of FCLN_SIDE, and numbers its pixels from 1.
    """
    scale = FCLN_SIDE / max(width, height)
    return scale * (boxes[:, :2] - 1) + 1, scale * (boxes[:, 2:] - boxes[:, :2])


def _fcln_frame(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    start, size = _fcln_scale(boxes, width, height)
    return np.hstack([start, start + size - 1])


def _fcln_ground_truth(all_phrases: Iterable[str]) -> Prepare:
    counts = Counter[str]()
    for words in map(_fcln_words, all_phrases):
        if len(words) <= _FCLN_MAX_WORDS:
            counts.update(words)

    def prepare(regions: Regions, width: float, height: float) -> Regions:
        scaled = _fcln_scale(regions.boxes, width, height)
        start, size = (np.trunc(v + np.copysign(0.5, v)) for v in scaled)  # Halves round outwards.
        start = start.clip(1, FCLN_SIDE - 1)
        size = np.minimum(size, FCLN_SIDE - start)
        centre = start + size // 2  # DenseCap stores this, which shifts even sizes by half a pixel.
        boxes = np.hstack([centre - (size - 1) / 2, centre + (size - 1) / 2])
        words = [_fcln_words(phrase) for phrase in regions.phrases]
        phrases = [
            " ".join(w if counts[w] >= _FCLN_MIN_COUNT else FCLN_UNKNOWN for w in p) for p in words
        ]
        return Regions(boxes, phrases).select(np.array([len(p) for p in words]) <= _FCLN_MAX_WORDS)

    return prepare


PROTOCOLS = {
    "jivc": Protocol("jivc", lambda _: RegionFilter("ascii", 10, "drop")),
    "plain": Protocol("plain", lambda _: RegionFilter("unicode", 10, "clip")),
    "fcln": Protocol(
        "fcln",
        _fcln_ground_truth,
        frame=_fcln_frame,
        pixel=1,
        strict=False,
        # DenseCap adds up 0.01s, overshoots 1, and so has 100 levels and not 101.
        recall_levels=tuple(accumulate([0.01] * 99, initial=0.0)),
        recount=True,
        miss_uses_last=True,
        ptb=False,
    ),
}
