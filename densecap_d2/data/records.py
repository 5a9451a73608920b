"""The types that describe a labelled image: `Record` as it is read, and `Entry` in the index."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..errors import DenseCapError
from ..io.cells import is_spreadsheet_error
from ..io.identity import IDENTITY
from ..structures import ImageId

SPLITS = ("train", "val", "test")
MAX_REGIONS = 10_000  # The most that one image may have. Visual Genome's have about 50.
MAX_CAPTION = 5_000  # Characters.

Box = tuple[float, float, float, float]  # x, y, width, height
# A region's id in the source (or None), its box, and its phrase.
Region = tuple[Any, float, float, float, float, str]


@dataclass
class Record:
    """One image as a label file describes it, unchecked. Several records may share a picture."""

    file_name: str
    width: int = 0  # 0 if the source does not say
    height: int = 0
    image_id: ImageId | None = None  # None if the format has no ids that predictions would use.
    coco_id: int | None = None
    split: str | None = None
    regions: list[Region] = field(default_factory=list)
    relative: bool = False  # Whether boxes are fractions of the picture's size, and not pixels.
    # Whether boxes may be pixels or thousandths of the picture's size. Preparation decides which.
    maybe_thousandths: bool = False
    unpacked: bool = False  # Whether the picture was embedded in the label file, and extracted.
    identities: frozenset[str] = frozenset()  # The hashes that the labels state for its file.
    # The frame that the regions are in, if the file is a video or an animation. None means all.
    video_frame: int | None = None

    def state_identity(self, value: object) -> None:
        """Add `value` to `identities` if it is such a hash."""
        if identity := to_identity(value, self.file_name):
            self.identities |= {identity}


class Entry(NamedTuple):
    """One image of a prepared dataset."""

    id: ImageId
    file_name: str
    width: int  # The size of the coordinate system that its boxes are in.
    height: int
    coco_id: int | None
    split: str | None
    start: int  # Its regions are the rows start:end of `RegionArrays`.
    end: int
    readable: bool = False
    aliases: tuple[ImageId, ...] = ()  # Its other ids in the label files. They need not be unique.


class RegionArrays(NamedTuple):
    """All of a dataset's regions, unfiltered. Training and evaluation apply their own filters."""

    boxes: np.ndarray  # (R, 4): x1, y1, x2, y2
    text: np.ndarray  # The phrases in UTF-8, end to end.
    offsets: np.ndarray  # (R + 1,): phrase i is text[offsets[i] : offsets[i + 1]].

    def phrase(self, row: int) -> bytes:
        return self.text[self.offsets[row] : self.offsets[row + 1]].tobytes()

    def take(self, rows: list[int]) -> "RegionArrays":
        text = np.frombuffer(b"".join(map(self.phrase, rows)), np.uint8)
        return RegionArrays(self.boxes[rows], text, np.cumsum([0, *np.diff(self.offsets)[rows]]))


def to_identity(value: object, file_name: str) -> str | None:
    """Return `value` if it is a picture's hash, and not another tool's id or name for it."""
    if isinstance(value, str) and IDENTITY.fullmatch(value) and value not in file_name:
        return value
    return None


def to_video_frame(value: object) -> int | None:
    """Return the number in a "frame" field, which a spreadsheet may save as 3.0, or else None."""
    found = re.fullmatch(r"(\d{1,9})([.,]0*)?", str(value))
    return int(found[1]) if found else None


def check_region_count(file: object, image: object, count: int) -> None:
    if count > MAX_REGIONS:
        raise DenseCapError(
            f"{file}: image {image} has {count:,} regions or more, and the limit is "
            f"{MAX_REGIONS:,}. Check that the image ids and file names are right."
        )


def check_caption(file: object, image: object, caption: str) -> None:
    """Raise if a caption is too long, or is a spreadsheet's error value such as #NAME?.

    `file` and `image` only say in the message where the caption is.
    """
    if len(caption) > MAX_CAPTION:
        raise DenseCapError(
            f"{file}: image {image} has a caption of {len(caption):,} characters, and the limit "
            f"is {MAX_CAPTION:,}. Shorten the one that starts {caption[:30]!r}."
        )
    if is_spreadsheet_error(caption):
        raise DenseCapError(
            f"{file}: image {image} has the caption {caption}, which is a spreadsheet's error. "
            "Type the caption again, after an apostrophe if it starts with =, +, - or @."
        )
