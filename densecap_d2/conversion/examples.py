"""Copying a dataset's pictures, so that any program sees them as their boxes need."""

import os
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path, PurePosixPath
from sys import maxsize
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
from PIL import Image
from tqdm import tqdm

from ..data.prepare.index import Index
from ..data.records import SPLITS
from ..data.tally import Tally
from ..io.files import as_text, naming
from ..io.pictures import is_animation, read_picture
from ..io.pixels import orientation_of
from ..structures import RegionFilter

IMAGES = "images"  # The output's folder of pictures.

# The formats that both browsers and training scripts read, each with its file extensions.
_COMMON = {
    **dict.fromkeys(("JPEG", "MPO"), (".jpg", ".jpeg")),
    "PNG": (".png",),
    "WEBP": (".webp",),
}
_LOSSY = ("JPEG", "MPO", "HEIF", "AVIF")
_MAX_ID = 2**53  # JavaScript rounds larger integers.


class Example(NamedTuple):
    """One picture of the output, with its regions."""

    id: int
    file_name: str  # The picture's path from the output folder.
    split: str
    width: int
    height: int
    boxes: np.ndarray  # (R, 4): x1, y1, x2, y2. Each lies inside the picture and has an area.
    captions: list[str]

    def fractions(self) -> np.ndarray:
        """Return the boxes (R, 4) as fractions of the picture's width and height."""
        return self.boxes / ([self.width, self.height] * 2)


class Examples:
    """Copies a dataset's pictures into `folder` as it is iterated over, and yields their examples.

    The examples come split by split. They keep their ids if all are integers.
    """

    def __init__(self, index: Index, folder: Path) -> None:
        self._index, self._folder = index, folder
        self._taken = set[str]()
        self.names: dict[str, list[str]] = {}  # The file names of each split so far.
        self.tally = Tally()
        self.redrawn = 0  # How many pictures had to be saved anew.

    def __iter__(self) -> Iterator[Example]:
        pictures = sorted(self._index.with_pictures(), key=lambda p: SPLITS.index(str(p[0].split)))
        top = os.path.commonpath([Path(path).parent for _, path in pictures])
        keep_ids = all(type(image.id) is int and abs(image.id) < _MAX_ID for image, _ in pictures)
        keep = RegionFilter(max_words=maxsize)
        for number, (image, path) in enumerate(
            tqdm(pictures, "Writing", unit=" pictures", delay=2)
        ):
            frame, split = (image.width, image.height), str(image.split)
            name, size = self._copy(Path(path), Path(path).relative_to(top), frame)
            self.names.setdefault(split, []).append(name)
            boxes, captions = self.tally.add(keep, self._index.regions(image), *frame)
            boxes = boxes * np.tile(np.divide(size, frame), 2)
            yield Example(
                int(image.id) if keep_ids else number + 1, name, split, *size, boxes, captions
            )

    def _copy(self, file: Path, name: Path, frame: tuple[int, int]) -> tuple[str, tuple[int, int]]:
        """Copy a picture, and return the copy's path from the output folder and its size.

        Programs differ on EXIF orientations, transparency and rare formats. Such a picture is
        therefore saved anew, as it was labelled. `frame` is the size that its boxes refer to.
        """
        with Image.open(file) as picture:
            kind, size = picture.format or "", picture.size
            is_plain = picture.mode in ("RGB", "L") and not picture.has_transparency_data
            is_plain = is_plain and orientation_of(picture) == 1 and not is_animation(file)
        if is_plain and kind in _COMMON:
            copy = self._free_path(name, _COMMON[kind])
            shutil.copyfile(file, copy)
        else:
            copy = self._free_path(name, _COMMON["JPEG" if kind in _LOSSY else "PNG"])
            pixels = Image.fromarray(
                read_picture(file, frame if frame == size else None)[..., ::-1]
            )
            with naming(copy):
                pixels.save(copy, quality=95, subsampling=0)
            size = pixels.size
            self.redrawn += 1
        return copy.relative_to(self._folder).as_posix(), size

    def _free_path(self, name: Path, suffixes: tuple[str, ...]) -> Path:
        """Return an unused path for a picture, as like `name` as `suffixes` allow."""
        path = PurePosixPath(as_text(name.as_posix()).replace("\\", "_"))
        if path.parts[0].lower() == IMAGES:  # Readers try images/images/1.jpg for images/1.jpg.
            path = PurePosixPath(f"_{path}")
        suffix = path.suffix if path.suffix.lower() in suffixes else suffixes[0]
        for number in count(1):
            free = path.with_name(path.stem + f"-{number}" * (number > 1) + suffix)
            # Some file systems tell neither case nor the forms of an accent apart.
            if (key := normalize("NFC", str(free)).casefold()) not in self._taken:
                break
        self._taken.add(key)
        (self._folder / IMAGES / free).parent.mkdir(parents=True, exist_ok=True)
        return self._folder / IMAGES / free
