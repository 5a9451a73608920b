"""Detectron2's dataset dicts, and reading their labelled regions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from detectron2.structures import BoxMode

from ..structures import Regions
from .prepare.index import read_regions

DatasetDict = dict[str, Any]


@dataclass(frozen=True)
class Annotations(Sequence[dict]):
    """The "annotations" list of a dataset dict, read lazily from the prepared index.

    As plain dicts, Visual Genome's annotations would take gigabytes in every process.
    """

    folder: str
    start: int
    end: int

    def regions(self) -> Regions:
        return read_regions(self.folder, self.start, self.end)

    def __len__(self) -> int:
        return self.end - self.start

    def __iter__(self) -> Iterator[dict]:
        boxes, phrases = self.regions()
        for box, phrase in zip(boxes.tolist(), phrases, strict=True):
            yield {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0, "caption": phrase}

    def __getitem__(self, item: Any) -> Any:
        return list(self)[item]


def regions_of(image: DatasetDict) -> Regions:
    """Return the labelled regions of a dataset dict, without crowd annotations.

    Args:
        image: A Detectron2 dataset dict. Each of its annotations must have a "caption".

    Returns:
        The boxes (R, 4) as x1, y1, x2, y2 in pixels, and their R phrases.
    """
    annotations = image.get("annotations", ())
    if isinstance(annotations, Annotations):
        return annotations.regions()
    kept = [a for a in annotations if not a.get("iscrowd")]
    boxes = [BoxMode.convert(list(a["bbox"]), a["bbox_mode"], BoxMode.XYXY_ABS) for a in kept]
    return Regions(np.array(boxes, dtype=float).reshape(-1, 4), [a["caption"] for a in kept])
