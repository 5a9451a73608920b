"""What every reader of annotations yields."""

from dataclasses import dataclass, field
from typing import Any

from ..structures import ImageId

SPLITS = ("train", "val", "test")

# A region's id in the source (or None), x, y, width, height, and its phrase.
Region = tuple[Any, float, float, float, float, str]


@dataclass
class Record:
    """One image as its source describes it, unchecked."""

    image_id: ImageId
    file_name: str
    width: int = 0  # 0 if the source does not say
    height: int = 0
    coco_id: int | None = None
    split: str | None = None
    regions: list[Region] = field(default_factory=list)
