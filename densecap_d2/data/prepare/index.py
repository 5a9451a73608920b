"""A prepared dataset on disk, and keeping it up to date.

The index is a JSON file, which lists the images, and a folder of arrays with all their regions.
The arrays are memory-mapped, so they open at once and all loader workers share them.
"""

import atexit
import json
import logging
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ... import __version__
from ...errors import DenseCapError
from ...io.files import cache_folder, digest, write_json
from ...io.jsonio import MALFORMED
from ...structures import Regions
from ..records import SPLITS, Entry, RegionArrays
from .drawn_splits import DRAWN, History
from .finder import Mention, locate_pictures
from .gather import Prepared, prepare
from .report import Report
from .source import Source

logger = logging.getLogger(__name__)

FORMAT = 3  # An index with another format or package version is rebuilt from its source.


@dataclass
class Index:
    """A prepared dataset: its images, their pictures' paths, and the report from preparing it."""

    source: Source
    folder: Path  # Holds the region arrays and derived caches. A rebuild deletes it.
    images: list[Entry]
    pictures: list[str | None]  # The path of each image's picture, if it is usable.
    report: Report
    notes: list[str]
    refusal: str | None  # An error message if the boxes seem to use the wrong convention.
    caption_fields: list[str]

    def regions(self, image: Entry) -> Regions:
        """Read one image's boxes and phrases from the index's arrays."""
        return read_regions(str(self.folder), image.start, image.end)

    def split(self, name: str) -> list[Entry]:
        """Return the images of a split. If it has none, raise an error that lists the others."""
        if images := [image for image in self.images if image.split == name]:
            return images
        present = [s for s in SPLITS if any(image.split == s for image in self.images)]
        raise DenseCapError(
            f"{self.source.root} has no images in the split {name!r}. List some in its "
            f"splits.json, or use another split ({', '.join(present) or 'it has none'})."
        )

    def phrases(self) -> Iterator[str]:
        """Yield the phrases of all three splits."""
        return (p for image in self.images if image.split for p in self.regions(image).phrases)

    def with_pictures(self) -> list[tuple[Entry, str]]:
        """Return the images that are in a split and have a usable picture, each with its path."""
        pairs = zip(self.images, self.pictures, strict=True)
        return [(image, path) for image, path in pairs if path and image.split]

    def inputs(self) -> Iterator[Path]:
        """Yield every file that the dataset is read from."""
        files = (*self.source.files, self.source.splits_file, *self.pictures)
        return (Path(file) for file in files if file)

    def summary(self) -> str:
        """Return the text that `prepare` prints: the files read, split sizes and problems."""
        images, regions = Counter[str | None](), Counter[str | None]()
        for image in self.images:
            images[image.split] += 1
            regions[image.split] += image.end - image.start
        source = self.source
        folders = sorted({os.path.dirname(path) for path in self.pictures if path})  # noqa: PTH120
        lines = [
            f"Dataset {source.root}",
            f"Read {_list_paths(source.files, source.root)} as {source.format.name}, with "
            f"captions from {', '.join(map(repr, self.caption_fields))}.",
        ]
        if source.passed_over:
            lines.append(f"Not read: {_list_paths(source.passed_over, source.root)}.")
        if folders:
            lines.append(
                f"The pictures are in {_list_paths(list(map(Path, folders)), source.root)}."
            )
        if file := source.splits_file:
            lines.append(f"The splits are from {file.name}.")
        lines += [f"{s:<6}{images[s]:>9,} images{regions[s]:>11,} regions" for s in SPLITS]
        return "\n".join(
            [*lines, *self.notes, str(self.report) or "Every label was read as it is."]
        )

    def picture_advice(self, image: Entry) -> str:
        """Return a message that says why an image has no usable picture, and how to fix that."""
        named = re.compile(rf"/{re.escape(Path(image.file_name).name)}[ :]")
        for reason, examples in self.report.examples.items():
            own = list(filter(named.search, examples))
            if reason.startswith("unreadable pictures") and own:
                return own[0]
        return (
            f"There is no single picture for {image.file_name!r} under {self.source.image_root}. "
            "Check that name in the labels, or name the pictures' folder with --images DIR."
        )


def open_index(source: Source) -> Index:
    """Open the dataset's index, and build it first if there is none or a file has changed.

    The index is written to the dataset's cache folder, or to a temporary folder if that fails.
    """
    prepared = cache(partial(prepare, source, partial(_history, source)))
    try:
        return _open_in(cache_folder(source.root), source, prepared)
    except OSError as error:
        logger.warning(
            "The index cannot be kept in %s (%s), so every run prepares the dataset again.",
            cache_folder(source.root),
            error.strerror or error,
        )
    folder = tempfile.mkdtemp(prefix="densecap_d2-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return _open_in(Path(folder), source, prepared)


def read_regions(folder: str, start: int, end: int) -> Regions:
    """Read the regions numbered from `start` up to `end` from the arrays in an index's folder."""
    boxes, text, offsets = _arrays(folder)
    bounds = (offsets[start : end + 1] - offsets[start]).tolist()
    data = text[offsets[start] : offsets[end]].tobytes()
    phrases = [data[bounds[i] : bounds[i + 1]].decode() for i in range(end - start)]
    return Regions(boxes[start:end].copy(), phrases)


@lru_cache(maxsize=64)  # Each entry holds three files open.
def _arrays(folder: str) -> RegionArrays:
    files = [Path(folder, f"{name}.npy") for name in RegionArrays._fields]
    return RegionArrays(*(np.asarray(np.load(file, mmap_mode="r")) for file in files))


def _list_paths(paths: Sequence[Path], root: Path) -> str:
    names = [str(p.relative_to(root) if root in p.parents else p) for p in paths[:4]]
    return ", ".join(names) + f" and {len(paths) - 4:,} more" * (len(paths) > 4)


def _label_names(source: Source) -> list[str]:
    return [os.path.relpath(file, source.root) for file in source.files]


def _index_name(source: Source) -> str:
    names, pictures = _label_names(source), os.path.relpath(source.image_root, source.root)
    return f"index-{digest(names[0], len(names) > 1, pictures, source.caption_field)}"


def _history(source: Source) -> History:
    """Return the earlier draws of splits, with those in the folder's indexes of any release.

    A new export of the labels may have a new name, and so a new index. That is why all indexes
    count, from the oldest to the newest, and the source's own last.
    """
    own, drawn = _index_name(source), []
    for head in cache_folder(source.root).glob("index-*.json"):
        with suppress(OSError, *MALFORMED):  # `_load` reports a damaged index.
            content = json.loads(head.read_bytes())["content"]
            if any(note.endswith(DRAWN) for note in content["notes"]):
                images = [Entry(*values) for values in content["images"]]
                drawn.append((head.stem == own, head.stat().st_mtime_ns, images))
    drawn.sort(key=lambda index: index[:2])
    return History(str(source.root), (image for *_, images in drawn for image in images))


def _open_in(cache_dir: Path, source: Source, prepared: Callable[[], Prepared]) -> Index:
    cache_dir.mkdir(parents=True, exist_ok=True)
    name, names = _index_name(source), _label_names(source)
    # The ctime also reveals an edit that preserved the file's size and mtime.
    stats = [file.stat() for file in filter(None, [*source.files, source.splits_file])]
    changes = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    stamp = digest(FORMAT, __version__, source.format.name, names, changes)
    head = cache_dir / f"{name}.json"
    with FileLock(cache_dir / f"{name}.lock"):  # One process builds, and the others wait for it.
        if index := _load(source, head, stamp):
            return index
        logger.info("Preparing %s", source.root)
        folder = cache_dir / f"{name}-{uuid.uuid4().hex[:8]}"
        try:
            _save(prepared(), head, folder, stamp)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        for stale in set(cache_dir.glob(f"{name}-*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
        if index := _load(source, head, stamp):
            return index
    raise DenseCapError(
        f"{source.root} changed while it was prepared. Try again when it is complete."
    )


def _save(prepared: Prepared, head: Path, folder: Path, stamp: str) -> None:
    folder.mkdir()
    content = prepared._asdict()
    for name, array in content.pop("arrays")._asdict().items():
        np.save(folder / f"{name}.npy", array)
    content |= {"stamp": stamp, "folder": folder.name, "report": asdict(prepared.report)}
    # Write the JSON file last and atomically, so that an interrupted build is never loaded.
    write_json(head, {"format": FORMAT, "checksum": _checksum(content, folder), "content": content})


def _checksum(content: dict[str, Any], folder: Path) -> int:
    checksum = zlib.crc32(json.dumps(content).encode())
    for name in RegionArrays._fields:
        with (folder / f"{name}.npy").open("rb") as file:
            while chunk := file.read(2**20):
                checksum = zlib.crc32(chunk, checksum)
    return checksum


def _load(source: Source, head: Path, stamp: str) -> Index | None:
    if not head.exists():
        return None
    try:
        saved = json.loads(head.read_bytes())
        if saved["format"] != FORMAT or (content := saved["content"])["stamp"] != stamp:
            return None
        folder = head.parent / content["folder"]
        if saved["checksum"] != _checksum(content, folder):
            raise ValueError("its checksum is wrong")
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        logger.warning("The index %s is damaged, so it is built again.", head)
        return None
    found, pictures_stamp = locate_pictures(source, [Mention(*m) for m in content["mentions"]])
    if content["pictures_stamp"] != pictures_stamp:
        return None
    # Map the arrays now, so that they stay readable if another process rebuilds the index.
    _arrays(str(folder))
    images = [Entry._make([*values, tuple(aliases)]) for *values, aliases in content["images"]]
    pictures = [
        found[mention].path if image.readable else None
        for image, mention in zip(images, content["pictures"], strict=True)
    ]
    details = content["notes"], content["refusal"], content["caption_fields"]
    return Index(source, folder, images, pictures, Report(**content["report"]), *details)
