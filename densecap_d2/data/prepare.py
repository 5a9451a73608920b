"""One pass over a dataset: gather its regions into arrays, and check everything."""

from array import array
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..errors import DenseCapError
from ..structures import TOKENIZERS, ImageId, RegionFilter
from .box_checks import check_boxes
from .finder import Mention, locate_pictures
from .formats import Reading
from .frames import check_pictures
from .identity import group_by_picture, id_from_name, merge_images, with_distinct_ids
from .records import (
    Entry,
    Record,
    RegionArrays,
    check_caption,
    check_region_count,
)
from .report import Report
from .source import Source
from .splits import assign_splits


class Prepared(NamedTuple):
    images: list[Entry]
    arrays: RegionArrays
    mentions: list[Mention]
    pictures: list[int]  # For each image, the mention that leads to its picture.
    pictures_stamp: str
    caption_fields: list[str]
    report: Report
    notes: list[str]
    refusal: str | None


def prepare(source: Source) -> Prepared:
    labels = _Labels(source, source.caption_field)
    if not labels.reading.used:
        labels = _Labels(source, labels.reading.choose_field(source.labels[0]))
    arrays, mentions, report = labels.arrays(), labels.mentions, labels.reading.report

    found, stamp = locate_pictures(source, mentions)
    images = check_pictures(labels.images, found, arrays.boxes, report, labels.relative)
    for number in labels.unnumbered:
        images[number] = images[number]._replace(id=id_from_name(images[number].file_name))
    # Without its picture, a name says that two images are the same only within one file.
    groups = group_by_picture([f.path or m[:2] for f, m in zip(found, mentions, strict=True)])
    images, arrays = merge_images(images, groups, arrays, report)
    images, notes = assign_splits(with_distinct_ids(images), source.splits_file, report)

    ids = [image.id for image in images]
    sizes = np.array([(image.width, image.height) for image in images]).reshape(-1, 2)
    counts = np.array([image.end - image.start for image in images], dtype=int)
    check_region_count(source.labels[0], ids[counts.argmax()], counts.max())
    bare = [image.id for image in images if image.start == image.end]
    report.add_many("images without regions: kept", len(bare), bare)
    refusal = check_boxes(arrays.boxes, ids, sizes, counts, report)
    return Prepared(
        images,
        arrays,
        mentions,
        [group[0] for group in groups],
        stamp,
        list(labels.reading.used),
        report,
        labels.reading.notes + notes,
        refusal and f"{source.labels[0]}: {refusal}",
    )


class _Labels:
    """All that a source's files hold, with an image for each record."""

    def __init__(self, source: Source, caption_field: str | None) -> None:
        self.reading = Reading(caption_field)
        self.images: list[Entry] = []
        self.mentions: list[Mention] = []
        self.relative = set[int]()  # The images whose boxes are fractions,
        self.unnumbered: list[int] = []  # and those that their picture's name will give an id.
        self._boxes, self._text, self._offsets = array("d"), bytearray(), array("q", [0])
        with tqdm(desc="Reading", unit=" images", delay=2) as bar:
            for origin in range(len(source.labels)):
                self._read(source, origin, bar)
        if not self._boxes:
            why = f" This was left out:\n{report}" if (report := str(self.reading.report)) else ""
            raise DenseCapError(
                f"{source.labels[0]} describes no regions. Check that it is the right file.{why}"
            )

    def arrays(self) -> RegionArrays:
        boxes = np.frombuffer(self._boxes).reshape(-1, 4)
        return RegionArrays(boxes, np.frombuffer(self._text, np.uint8), np.asarray(self._offsets))

    def _read(self, source: Source, origin: int, bar: tqdm) -> None:
        file, report = source.labels[origin], self.reading.report
        file_split = source.split_of(file)
        image_ids, region_ids = set[ImageId | None](), array("q")
        for record in source.format.read(file, self.reading):
            bar.update()
            if record.image_id is not None and record.image_id in image_ids:
                report.add("duplicate image ids: the first is used", record.image_id)
            elif PurePosixPath(record.file_name).name.startswith("._"):
                report.add("macOS metadata files that are listed: ignored", record.file_name)
            else:
                image_ids.add(record.image_id)
                record.split = record.split or file_split
                self.mentions.append(Mention(record.file_name, origin, record.split))
                self._add(file, record, region_ids)
        ids = np.sort(region_ids)
        repeated = ids[1:][ids[1:] == ids[:-1]]
        report.add_many("duplicate region ids: all are kept", len(repeated), repeated)

    def _add(self, file: Path, record: Record, region_ids: array) -> None:
        name = record.file_name if record.image_id is None else record.image_id
        check_region_count(file, name, len(record.regions))
        boxes, text, offsets = self._boxes, self._text, self._offsets
        split_words, max_words = TOKENIZERS["unicode"], RegionFilter.max_words
        start = len(offsets) - 1
        for region_id, x, y, width, height, phrase in record.regions:
            check_caption(file, name, phrase)
            boxes.extend((x, y, x + width, y + height))
            text += phrase.encode(errors="ignore")
            offsets.append(len(text))
            if region_id is not None:
                with suppress(OverflowError, TypeError, ValueError):  # Only numbers are checked.
                    region_ids.append(int(region_id))
            if not 0 < (length := len(split_words(phrase))) <= max_words:
                kind = f"phrases of over {max_words} words" if length else "empty phrases"
                self.reading.report.add(f"{kind}: dropped", f"image {name}: {phrase[:80]!r}")
        if record.relative:
            self.relative.add(len(self.images))
        if record.image_id is None:
            self.unnumbered.append(len(self.images))
        size, rows = (record.width, record.height), (start, len(offsets) - 1)
        self.images.append(
            Entry(name, record.file_name, *size, record.coco_id, record.split, *rows)
        )
