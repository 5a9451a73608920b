"""An image's ground-truth regions, a filter for them, and conversions between box formats."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..errors import choose
from .vocabulary import TOKENIZERS

ImageId = int | str


def to_corners(boxes: Any) -> np.ndarray:
    """Convert rows of x, y, width, height to an array (R, 4) of x1, y1, x2, y2."""
    corners = np.array(boxes, dtype=float).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    return corners


def to_bbox(box: Iterable[float]) -> list[float]:
    """Convert x1, y1, x2, y2 to the x, y, width, height that files hold."""
    x1, y1, x2, y2 = map(float, box)
    return [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]


def prediction_dicts(
    image_id: ImageId,
    file_name: str,
    boxes: Iterable[Iterable[float]],
    scores: Iterable[float],
    captions: Iterable[str],
) -> list[dict[str, Any]]:
    """Return one image's regions as the entries of a predictions file."""
    image = {"image_id": image_id, "file_name": file_name}
    return [
        {**image, "bbox": to_bbox(box), "score": float(score), "caption": caption}
        for box, score, caption in zip(boxes, scores, captions, strict=True)
    ]


class Regions(NamedTuple):
    boxes: np.ndarray  # (R, 4): x1, y1, x2, y2
    phrases: list[str]

    def select(self, mask: np.ndarray) -> "Regions":
        return Regions(self.boxes[mask], list(compress(self.phrases, mask)))


@dataclass(frozen=True)
class RegionFilter:
    """Keeps the regions with a phrase of at most `max_words` words and a box with an area."""

    tokenizer: str = "unicode"
    max_words: int = 10
    # "clip" cuts boxes to the image. "drop" is the JIVC authors' rule: it drops boxes that cross an
    # edge or only reach the right or bottom one, and keeps phrases that are only punctuation.
    edge_boxes: str = "clip"

    def __post_init__(self) -> None:
        choose("INPUT.DENSECAP.TOKENIZER", self.tokenizer, TOKENIZERS)
        choose("INPUT.DENSECAP.EDGE_BOXES", self.edge_boxes, dict.fromkeys(["clip", "drop"]))

    def __call__(self, regions: Regions, width: float, height: float) -> Regions:
        fitted, faults = self.judge(regions, width, height)
        return fitted.select(~np.any(list(faults.values()), axis=0))

    def judge(
        self, regions: Regions, width: float, height: float
    ) -> tuple[Regions, dict[str, np.ndarray]]:
        """Check each region against the filter's rules, without removing any.

        Returns:
            All R regions, clipped to the image if `edge_boxes` is "clip", and a dict that maps each
            reason for rejection to a mask (R,) of the regions to which it applies.
        """
        boxes, phrases = regions
        lengths = np.array([len(words) for words in map(TOKENIZERS[self.tokenizer], phrases)])
        if self.edge_boxes == "clip":
            boxes = boxes.clip(0, [width, height, width, height])
            inside, worded = np.ones(len(boxes), dtype=bool), lengths > 0
        else:
            inside = (boxes[:, :2] >= 0).all(1) & (boxes[:, 2:] < [width, height]).all(1)
            worded = np.array([bool(phrase.strip()) for phrase in phrases], dtype=bool)
        return Regions(boxes, phrases), {
            f"of over {self.max_words} words": lengths > self.max_words,
            "at the picture's edge": ~inside,
            "without a word": ~worded,
            "without an area": ~(boxes[:, 2:] > boxes[:, :2]).all(1),
        }
