"""Reading the boxes that a user wants captioned."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.finder import loosely, spellings
from ..data.formats import BOX_LIST, Format, Reading, recognise
from ..data.pictures import inspect_picture
from ..data.records import Record, check_region_count
from ..errors import DenseCapError
from ..files import as_text
from ..structures import to_bbox, to_corners

logger = logging.getLogger(__name__)

_SLACK = 1  # Pixels past an edge that are put down to rounding.


def read_given_boxes(file: Path, pictures: Sequence[Path]) -> dict[str, np.ndarray]:
    """The boxes (R, 4) of each of `pictures`, in the file's order.

    The file is a list of {file_name, bbox}, or labels in any format. An entry's name is a base
    name that only one picture has, or a path from the current folder or from the file's.
    """
    inputs = _Inputs(pictures)
    records: dict[Path, list[Record]] = defaultdict(list)
    strays = []
    for record in _format_of(file).read(file, Reading()):
        if picture := inputs.find(record.file_name, file):
            records[picture].append(record)
        else:
            strays.append(record.file_name)
    if strays:
        logger.warning(
            "%s has boxes for %d pictures that are not among the inputs, such as %s. "
            "They are ignored.",
            file,
            len(strays),
            strays[0],
        )
    return {str(picture): _boxes(file, picture, records[picture]) for picture in pictures}


class _Inputs:
    def __init__(self, pictures: Sequence[Path]) -> None:
        self.by_path = {_real(picture): picture for picture in pictures}
        self.by_name, self.by_loose_name = defaultdict(list), defaultdict(list)
        for picture in dict.fromkeys(pictures):
            self.by_name[_normal(picture.name)].append(picture)
            for name in {picture.name, picture.stem}:
                self.by_loose_name[loosely(name)].append(picture)

    def find(self, name: str, file: Path) -> Path | None:
        paths = [start / name for start in (Path(), file.parent)]
        found = self.by_name.get(_normal(name))
        found = found or [self.by_path[p] for p in map(_real, paths) if p in self.by_path][:1]
        # A name that leads nowhere may be from another machine. One that does is another picture.
        if not found and not any(map(os.path.isfile, paths)):
            found = next(filter(None, map(self.by_loose_name.get, spellings(name))), [])
        if len(found) > 1:
            raise DenseCapError(
                f"{file} has boxes for {name}, but {len(found)} inputs have that name. "
                "Give the path of one input."
            )
        return found[0] if found else None


def _format_of(file: Path) -> Format:
    try:
        return recognise(file)
    except DenseCapError:
        if file.suffix.lower() == ".json":  # An empty list is fine. Its reader explains the rest.
            return BOX_LIST
        raise


def _boxes(file: Path, picture: Path, records: list[Record]) -> np.ndarray:
    check_region_count(file, picture, sum(len(record.regions) for record in records))
    size = _size(picture) if records else None
    parts = [to_corners([])]
    for record in records:
        scale = size * 2 if record.relative and size else 1
        parts.append(to_corners([region[1:5] for region in record.regions]) * scale)
    boxes = np.concatenate(parts)
    if (backwards := (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
        raise DenseCapError(
            f"{file}: the box {to_bbox(boxes[backwards][0])} of {picture} has a negative size. "
            "Write boxes as x, y, width, height."
        )
    if size:
        _warn_of_outliers(picture, size, boxes)
    return boxes


def _size(picture: Path) -> tuple[int, int] | None:
    try:
        return inspect_picture(picture)[1]
    except DenseCapError:  # A video, or a picture that is reported when its turn comes.
        return None


def _warn_of_outliers(picture: Path, size: tuple[int, int], boxes: np.ndarray) -> None:
    start, end = boxes[:, :2], boxes[:, 2:]
    outside = ((start >= size) | (end <= 0)).any(axis=1)
    crossing = ((start < -_SLACK) | (end - _SLACK > size)).any(axis=1) & ~outside
    for where, found in (("outside", boxes[outside]), ("partly outside", boxes[crossing])):
        if len(found):
            logger.warning(
                "%s is %d x %d pixels, and the box %s lies %s it%s.",
                picture,
                *size,
                to_bbox(found[0]),
                where,
                f", as do {len(found) - 1} more" * (len(found) > 1),
            )


def _real(path: Path) -> str:
    return _normal(os.path.realpath(path))


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", as_text(name))
