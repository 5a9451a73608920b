"""Reading the boxes that a user wants captioned."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.jsonio import expecting, read_entries, to_box, to_text
from ..errors import DenseCapError
from ..structures import to_corners


def read_given_boxes(file: Path, pictures: Sequence[Path]) -> dict[str, np.ndarray]:
    """The boxes (R, 4) of each of `pictures`, in the file's order.

    An entry's `file_name` is a base name that only one picture has, or a path from the current
    folder or from the file's.
    """
    by_path, by_name = {}, defaultdict(list)
    for picture in pictures:
        by_path[_normal(picture.resolve())] = picture
        by_name[_normal(picture.name)].append(picture)

    boxes: dict[Path, list] = {picture: [] for picture in pictures}
    for number, entry in read_entries(file):
        with expecting(file, f"entry {number}", "like {file_name, bbox: [x, y, w, h]}"):
            name, box = (
                to_text(entry["file_name"]).strip().replace("\\", "/"),
                to_box(entry["bbox"]),
            )
            if min(box[2:]) < 0:
                raise ValueError(f"{list(box)} has a negative size")
            paths = (_normal((start / name).resolve()) for start in (Path(), file.parent))
            found = by_name.get(_normal(name)) or [by_path[p] for p in paths if p in by_path][:1]
        if len(found) != 1:
            cause = f"{len(found)} inputs have that name" if found else "it is not among the inputs"
            raise DenseCapError(
                f"{file}, entry {number}, is for {name}, but {cause}. Give the path of one input."
            )
        boxes[found[0]].append(box)
    return {str(picture): to_corners(found) for picture, found in boxes.items()}


def _normal(path: Path | str) -> str:
    return unicodedata.normalize("NFC", str(path))
