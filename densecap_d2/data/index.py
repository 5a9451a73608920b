"""A prepared dataset on disk, and keeping it up to date.

The index is a JSON file, which lists the images, and a folder of arrays with all their regions.
The arrays are memory-mapped, so they open at once and all loader workers share them.
"""

import json
import logging
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from ..errors import DenseCapError
from ..files import cache_folder, digest, write_json
from ..structures import Regions
from .prepare import Entry, Prepared, RegionArrays, locate_pictures, prepare
from .records import SPLITS
from .report import Report
from .source import Source

logger = logging.getLogger(__name__)

FORMAT = 1  # An index of another format is rebuilt from its source.


@dataclass
class Index:
    source: Source
    folder: Path  # Of the arrays. Whatever else is cached here lasts as long as they do.
    images: list[Entry]
    pictures: list[str | None]  # The path of each image's picture, if it is usable.
    report: Report
    notes: list[str]
    refusal: str | None  # Why training on this data would be pointless, if it would.

    def regions(self, image: Entry) -> Regions:
        return read_regions(str(self.folder), image.start, image.end)

    def split(self, name: str) -> list[Entry]:
        if images := [image for image in self.images if image.split == name]:
            return images
        present = [s for s in SPLITS if any(image.split == s for image in self.images)]
        raise DenseCapError(
            f"{self.source.root} has no images in the split {name!r}. List some in its "
            f"splits.json, or use another split ({', '.join(present) or 'it has none'})."
        )

    def phrases(self) -> Iterator[str]:
        """Of all three splits."""
        return (p for image in self.images if image.split for p in self.regions(image).phrases)

    def with_pictures(self) -> list[tuple[Entry, str]]:
        """The images that are in a split and have a usable picture, each with its path."""
        pairs = zip(self.images, self.pictures, strict=True)
        return [(image, path) for image, path in pairs if path and image.split]

    def summary(self) -> str:
        images, regions = Counter[str | None](), Counter[str | None]()
        for image in self.images:
            images[image.split] += 1
            regions[image.split] += image.end - image.start
        lines = [f"{s:<6}{images[s]:>9,} images{regions[s]:>11,} regions" for s in SPLITS]
        findings = str(self.report) or "Nothing was dropped or mended."
        return "\n".join([f"Dataset {self.source.root}", *lines, *self.notes, findings])


def open_index(source: Source) -> Index:
    """The index of `source`, built first if there is none or any of its files has changed."""
    cache_dir = cache_folder(source.root)
    cache_dir.mkdir(parents=True, exist_ok=True)
    name = f"index-{digest([file.name for file in source.files], _relative(source))}"
    files = filter(None, [*source.files, source.splits_file])
    stamp = digest(FORMAT, [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files])
    head = cache_dir / f"{name}.json"
    with FileLock(cache_dir / f"{name}.lock"):  # One process builds, and the others wait for it.
        if index := _load(source, head, stamp):
            return index
        logger.info("Preparing %s", source.root)
        folder = cache_dir / f"{name}-{uuid.uuid4().hex[:8]}"
        _save(prepare(source), head, folder, stamp)
        for stale in set(cache_dir.glob(f"{name}-*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
        if index := _load(source, head, stamp):
            return index
    raise DenseCapError(
        f"{source.root} changed while it was prepared. Try again when it is complete."
    )


def read_regions(folder: str, start: int, end: int) -> Regions:
    boxes, text, offsets = _arrays(folder)
    bounds = (offsets[start : end + 1] - offsets[start]).tolist()
    data = text[offsets[start] : offsets[end]].tobytes()
    phrases = [data[bounds[i] : bounds[i + 1]].decode() for i in range(end - start)]
    return Regions(boxes[start:end].copy(), phrases)


@cache
def _arrays(folder: str) -> RegionArrays:
    files = [Path(folder, f"{name}.npy") for name in RegionArrays._fields]
    return RegionArrays(*(np.asarray(np.load(file, mmap_mode="r")) for file in files))


def _relative(source: Source) -> str:
    return "" if source.image_root == source.root else str(source.image_root)


def _save(prepared: Prepared, head: Path, folder: Path, stamp: str) -> None:
    folder.mkdir()
    for name, array in prepared.arrays._asdict().items():
        np.save(folder / f"{name}.npy", array)
    content = {
        "format": FORMAT,
        "stamp": [stamp, prepared.pictures_stamp],
        "folder": folder.name,
        "report": asdict(prepared.report),
        "notes": prepared.notes,
        "refusal": prepared.refusal,
        "images": prepared.images,
    }
    write_json(head, content)  # Last, and atomically: without it the arrays count for nothing.


def _load(source: Source, head: Path, stamp: str) -> Index | None:
    try:
        content = json.loads(head.read_bytes())
        if content["stamp"][0] != stamp:
            return None
        images = [Entry(*values) for values in content["images"]]
        folder = head.parent / content["folder"]
        _arrays(str(folder))
    except (OSError, ValueError, KeyError, TypeError, EOFError):
        return None
    paths, pictures_stamp = locate_pictures(source, [image.file_name for image in images])
    if content["stamp"][1] != pictures_stamp:
        return None
    pictures = [path if image.readable else None for image, path in zip(images, paths, strict=True)]
    report = Report(**content["report"])
    return Index(source, folder, images, pictures, report, content["notes"], content["refusal"])
