"""One pass over a dataset: gather its regions into arrays, and check everything."""

import os
import unicodedata
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from stat import S_ISREG
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..errors import DenseCapError
from ..files import digest
from ..structures import TOKENIZERS, ImageId, RegionFilter
from .box_checks import check_boxes
from .pictures import inspect_picture
from .report import Report
from .source import Source
from .splits import SEED, read_splits, seeded_splits

MAX_REGIONS = 10_000  # For one image. Visual Genome's have about 50.


class Entry(NamedTuple):
    """One image of a prepared dataset."""

    id: ImageId
    file_name: str
    width: int  # The size of the frame that its boxes are in.
    height: int
    coco_id: int | None
    split: str | None
    start: int  # Its rows of `RegionArrays`.
    end: int
    readable: bool = False


class RegionArrays(NamedTuple):
    """All regions as they were labelled. Training and each protocol filter them later."""

    boxes: np.ndarray  # (R, 4): x1, y1, x2, y2
    text: np.ndarray  # The phrases in UTF-8, end to end.
    offsets: np.ndarray  # (R + 1,): where each starts.


class Prepared(NamedTuple):
    images: list[Entry]
    arrays: RegionArrays
    pictures_stamp: str
    report: Report
    notes: list[str]
    refusal: str | None


def prepare(source: Source) -> Prepared:
    report = Report()
    images, arrays = _gather(source, report)
    paths, stamp = locate_pictures(source, [image.file_name for image in images])
    images = _check_pictures(images, paths, report)
    images, notes = _assign_splits(source, images, report)
    sizes = np.array([(image.width, image.height) for image in images]).reshape(-1, 2)
    counts = np.array([image.end - image.start for image in images], dtype=int)
    refusal = check_boxes(arrays.boxes, [image.id for image in images], sizes, counts, report)
    return Prepared(
        images, arrays, stamp, report, notes, refusal and f"{source.files[0]}: {refusal}"
    )


def locate_pictures(source: Source, names: Sequence[str]) -> tuple[list[str | None], str]:
    """Each picture's path, or None, and a stamp that changes when any of them does."""
    folders = [str(folder) for folder in source.picture_folders]

    def locate(name: str) -> tuple[str | None, int, int]:
        # Systems differ in how they spell accents and separate folders.
        name = name.replace("\\", "/")
        composed, apart = unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
        for spelling in dict.fromkeys([name, composed, apart]):
            for folder in folders:
                path = os.path.join(folder, spelling)  # noqa: PTH118 (pathlib is slow at this scale)
                try:
                    if S_ISREG((stat := os.stat(path)).st_mode):  # noqa: PTH116
                        return path, stat.st_size, stat.st_mtime_ns
                except (OSError, ValueError):
                    continue
        return None, 0, 0

    found = [locate(name) for name in names]
    return [path for path, _, _ in found], digest([entry[1:] for entry in found])


def _gather(source: Source, report: Report) -> tuple[list[Entry], RegionArrays]:
    images: dict[ImageId, Entry] = {}
    boxes, text, offsets, region_ids = array("d"), bytearray(), array("q", [0]), array("q")
    split_words, max_words = TOKENIZERS["unicode"], RegionFilter.max_words
    for record in tqdm(source.read(source.files, report), "Reading", unit=" images", delay=2):
        if record.image_id in images:
            report.add("duplicate image ids: the first is used", record.image_id)
            continue
        if len(record.regions) > MAX_REGIONS:
            raise DenseCapError(
                f"{source.files[0]}: image {record.image_id} has {len(record.regions):,} regions, "
                f"and the limit is {MAX_REGIONS:,}. Check that the image ids are right."
            )
        if not record.regions:
            report.add("images without regions: kept", record.image_id)
        start = len(offsets) - 1
        for region_id, x, y, width, height, phrase in record.regions:
            boxes.extend((x, y, x + width, y + height))
            text += phrase.encode(errors="ignore")
            offsets.append(len(text))
            if region_id is not None:
                with suppress(OverflowError, TypeError, ValueError):  # Only numbers are checked.
                    region_ids.append(int(region_id))
            if not 0 < (length := len(split_words(phrase))) <= max_words:
                kind = f"phrases of over {max_words} words" if length else "empty phrases"
                report.add(f"{kind}: dropped", f"image {record.image_id}: {phrase[:80]!r}")
        size = max(record.width, 0), max(record.height, 0)
        images[record.image_id] = Entry(
            record.image_id,
            record.file_name,
            *size,
            record.coco_id,
            record.split,
            start,
            len(offsets) - 1,
        )
    if len(offsets) == 1:
        raise DenseCapError(
            f"{source.files[0]} describes no regions. Check that it is the right file."
        )

    ids = np.sort(region_ids)
    repeated = ids[1:][ids[1:] == ids[:-1]]
    report.add_many("duplicate region ids: all are kept", len(repeated), repeated)
    arrays = RegionArrays(
        np.frombuffer(boxes).reshape(-1, 4), np.frombuffer(text, np.uint8), np.asarray(offsets)
    )
    return list(images.values()), arrays


def _check_pictures(images: list[Entry], paths: list[str | None], report: Report) -> list[Entry]:
    def check(image: Entry, path: str | None) -> tuple[Entry, str | None, str]:
        if path is None:
            return image, "missing pictures: their images are dropped", image.file_name
        try:
            stored, upright = inspect_picture(path)
        except DenseCapError as error:
            return image, "unreadable pictures: their images are dropped", str(error)
        recorded = image.width, image.height
        size, remedy = _frame(recorded, stored, upright)
        example = "{}: recorded {} x {}, upright {} x {}".format(
            image.file_name, *recorded, *upright
        )
        return image._replace(width=size[0], height=size[1], readable=True), remedy, example

    checked = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        results = pool.map(check, images, paths)
        for image, reason, example in tqdm(results, "Checking pictures", len(images), delay=2):
            checked.append(image)
            if reason:
                report.add(reason, example)
    return checked


def _frame(
    recorded: tuple[int, int], stored: tuple[int, int], upright: tuple[int, int]
) -> tuple[tuple[int, int], str | None]:
    """The size that an image's boxes were drawn at, and what is done if its picture's differs."""
    if recorded == upright or 0 in recorded:
        return upright, None
    differs = "recorded sizes that differ from the file's"
    if recorded == stored:
        return recorded, f"{differs} by its EXIF rotation: the picture is read unturned"
    if abs(recorded[0] * upright[1] / (recorded[1] * upright[0]) - 1) < 0.02:
        return recorded, f"{differs} in scale: the picture is scaled to fit its boxes"
    return upright, f"{differs} in shape: the file's size is used"


def _assign_splits(
    source: Source, images: list[Entry], report: Report
) -> tuple[list[Entry], list[str]]:
    notes = []
    if file := source.splits_file:
        splits = read_splits(file)
        absent = sorted(splits.keys() - {image.id for image in images}, key=str)
        report.add_many(f"ids in {file.name} without annotations: ignored", len(absent), absent)
        unlisted = [image.id for image in images if image.id not in splits]
        report.add_many("images in no split: unused", len(unlisted), unlisted)
    else:
        splits = {image.id: image.split for image in images if image.split}
        held_out = [split for split in ("val", "test") if split not in splits.values()]
        pool = [image for image in images if image.split in (None, "train")]
        if "val" in held_out and pool:
            # A few bad pictures must not move others between splits. Only where most are absent,
            # as in a sample of a dataset, are the rest split among themselves.
            if 0 < len(usable := [image for image in pool if image.readable]) < len(pool) / 2:
                pool = usable
            splits |= seeded_splits([image.id for image in pool], held_out)
            notes.append(
                f"There is no splits.json, so {' and '.join(held_out)} got a tenth of the images, "
                f"drawn with seed {SEED}."
            )
    return [image._replace(split=splits.get(image.id)) for image in images], notes
