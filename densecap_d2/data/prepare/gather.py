"""Reading a dataset's labels into arrays, and running all checks on its labels and pictures."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ...errors import DenseCapError
from ...io.video import is_video
from ...structures import TOKENIZERS, ImageId, RegionFilter
from ..formats.captions import Choice
from ..formats.reading import BAD_ROWS, Reading
from ..records import Entry, Record, RegionArrays, check_caption, check_region_count
from .box_checks import are_thousandths, check_boxes
from .discovery import several_sets
from .drawn_splits import History
from .finder import Mention, locate_pictures
from .frames import check_pictures
from .identity import group_by_picture, id_from_name, merge_images, with_distinct_ids
from .renumbering import check_dataset, check_sizes
from .report import Report
from .source import Source
from .splits import assign_splits

_LONG_PHRASES = (
    f"phrases of over {RegionFilter.max_words} words: dropped if over INPUT.DENSECAP.MAX_WORDS, "
    "which `finetune` raises"
)


class Prepared(NamedTuple):
    images: list[Entry]
    arrays: RegionArrays
    mentions: list[Mention]
    pictures: list[int]  # For each image, the position of its picture's entry in `mentions`.
    pictures_stamp: str
    caption_fields: list[str]
    report: Report
    notes: list[str]
    refusal: str | None


def prepare(source: Source, history: Callable[[], History]) -> Prepared:
    """Read a dataset's labels, find and check its pictures, and assign the splits.

    If splits have to be drawn, `history` is called for the earlier draws, which stay.
    """
    labels = _read_labels(source)
    arrays, mentions, reading = labels.arrays(), labels.mentions, labels.reading
    report = reading.report

    found, stamp = locate_pictures(source, mentions)
    check_dataset(source, labels.images, labels.identities, found, arrays, report)
    # An image whose picture is missing is identified by its name and its label file.
    pictures = [f.path or m[:2] for f, m in zip(found, mentions, strict=True)]
    if source.maybe_versions:
        _check_not_versions(source, mentions, [f.path or f.name for f in found])
    images = check_pictures(
        labels.images, found, arrays.boxes, report, labels.relative, set(labels.maybe_thousandths)
    )
    sized = ((a, b) for a, b in zip(labels.images, images, strict=True) if b.readable)
    check_sizes(
        source.labels[0],
        ((a.file_name, (a.width, a.height), (b.width, b.height)) for a, b in sized),
    )
    _settle_unit(source, [images[number] for number in labels.maybe_thousandths], arrays, reading)
    for number in labels.unnumbered:
        images[number] = images[number]._replace(id=id_from_name(images[number].file_name))
    groups = group_by_picture(pictures)
    images, arrays = merge_images(images, groups, arrays, report)
    paths = [found[group[0]].path for group in groups]
    images, notes = assign_splits(
        with_distinct_ids(images), paths, source.splits_file, history, report
    )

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
        list(reading.captions.used),
        report,
        [*reading.notes, *reading.captions.notes(), *notes],
        refusal and f"{source.labels[0]}: {refusal}",
    )


def _read_labels(source: Source) -> "_Labels":
    """Read the label files, repeating the pass whenever it reveals a better caption field."""
    choice: Choice | None = Choice(source.caption_field)
    while choice is not None:
        labels = _Labels(source, choice)
        try:
            choice = labels.reading.captions.better_choice(source.labels[0])
        except DenseCapError:
            labels.check_not_empty()  # If no rows could be read, report that instead.
            raise
    labels.check_not_empty()
    return labels


def _check_not_versions(source: Source, mentions: list[Mention], pictures: list[str]) -> None:
    """Refuse files that label the same pictures, as two exports of one project do."""
    by_file: dict[int, set[Hashable]] = defaultdict(set)
    for mention, picture in zip(mentions, pictures, strict=True):
        by_file[mention.origin].add(picture)
    uses = Counter(picture for own in by_file.values() for picture in own)
    copies = sum(
        2 * sum(uses[picture] > 1 for picture in own) >= len(own) for own in by_file.values()
    )
    if 2 * copies >= len(by_file):
        raise several_sets(source.root, dict.fromkeys(source.labels, source.format))


def _settle_unit(
    source: Source, images: list[Entry], arrays: RegionArrays, reading: Reading
) -> None:
    """Decide whether these images' boxes are thousandths, and if so make them pixels in place.

    Raise if both units are plausible.
    """
    images = [image for image in images if image.width and image.height]
    if not (rows := [row for image in images for row in range(image.start, image.end)]):
        return
    sizes = np.array([(i.width, i.height) for i in images for _ in range(i.start, i.end)])
    fix = 'Give each entry "bbox_type": "real" for pixels, or "norm1000" for thousandths'
    if (thousandths := are_thousandths(arrays.boxes[rows], sizes)) is None:
        raise DenseCapError(
            f"{source.labels[0]}: the boxes fit both as pixels (Qwen2.5-VL) and as thousandths of "
            f"the picture (Qwen3-VL). {fix}."
        )
    if thousandths:
        arrays.boxes[rows] *= np.tile(sizes, 2) / 1000
    unit = "thousandths of the picture" if thousandths else "pixels"
    reading.note(f"The boxes are read as {unit}, by where they fit. {fix}, to be sure.")


class _Labels:
    """Reads all of a source's label files on construction, and holds an `Entry` for each record."""

    def __init__(self, source: Source, choice: Choice) -> None:
        self.source = source
        self.reading = Reading(choice, lenient=True, unpack_to=source.unpacked)
        self.images: list[Entry] = []
        self.mentions: list[Mention] = []
        self.identities: list[frozenset[str]] = []  # The `Record.identities` of each image.
        self.relative = set[int]()  # The positions in `images` of those whose boxes are fractions.
        self.maybe_thousandths: list[int] = []  # The images whose boxes may be thousandths.
        self.unnumbered: list[int] = []  # The images whose id will be their picture's stem.
        self._boxes, self._text, self._offsets = array("d"), bytearray(), array("q", [0])
        with tqdm(desc="Reading", unit=" images", delay=2) as bar:
            for origin in range(len(source.labels)):
                self._read(origin, bar)

    def check_not_empty(self) -> None:
        """Raise if there are no regions, or more unreadable rows than regions."""
        report, regions = self.reading.report, len(self._offsets) - 1
        if (bad := report.counts.get(BAD_ROWS, 0)) > regions:
            others = f" In all, {bad:,} rows cannot be read." * (bad > 1)
            raise DenseCapError(report.examples[BAD_ROWS][0] + others)
        if not regions:
            file = self.source.labels[0]
            why = f" This was left out:\n{report}" if report.counts else ""
            raise DenseCapError(
                f"{file} describes no regions. Check that it is the right file.{why}"
            )

    def arrays(self) -> RegionArrays:
        boxes = np.frombuffer(self._boxes).reshape(-1, 4)
        return RegionArrays(boxes, np.frombuffer(self._text, np.uint8), np.asarray(self._offsets))

    def _read(self, origin: int, bar: tqdm) -> None:
        file, report = self.source.labels[origin], self.reading.report
        file_split = self.source.split_of(file)
        image_ids, region_ids = set[ImageId | None](), array("q")
        for record in self._without_later_frames(self._records(file), origin):
            bar.update()
            if record.image_id is not None and record.image_id in image_ids:
                report.add("duplicate image ids: the first is used", record.image_id)
            elif PurePosixPath(record.file_name).name.startswith("._"):
                report.add("macOS metadata files that are listed: ignored", record.file_name)
            else:
                image_ids.add(record.image_id)
                record.split = record.split or file_split
                self.mentions.append(
                    Mention(record.file_name, origin, record.split, record.unpacked)
                )
                self._add(file, record, region_ids)
        ids = np.sort(region_ids)
        repeated = ids[1:][ids[1:] == ids[:-1]]
        report.add_many("duplicate region ids: all are kept", len(repeated), repeated)

    def _records(self, file: Path) -> Iterator[Record]:
        """Yield a label file's records.

        If the dataset has a file per picture, or may have several versions, an error in one file is
        reported like a bad row and is not raised.
        """
        try:
            yield from self.source.format.read(file, self.reading)
        except DenseCapError as error:
            if not self.source.format.per_picture and not self.source.maybe_versions:
                raise
            self.reading.drop(error)

    def _without_later_frames(self, records: Iterator[Record], origin: int) -> Iterator[Record]:
        """Leave out all frames of a video or an animation but the first, which is its picture.

        A still picture stays, whichever frame it is said to be, since it was cut from a video.
        """
        later = []
        for record in records:
            if record.video_frame:
                later.append(record)
            else:
                yield record
        mentions = list({Mention(r.file_name, origin, r.split, r.unpacked) for r in later})
        found = zip(mentions, locate_pictures(self.source, mentions)[0], strict=True)
        videos = {mention.name for mention, f in found if f.path and is_video(Path(f.path))}
        for record in later:
            if record.file_name in videos:
                example = f"{record.file_name}, frame {record.video_frame}"
                self.reading.report.add("frames after a video's first: dropped", example)
            else:
                yield record

    def _add(self, file: Path, record: Record, region_ids: array) -> None:
        name = record.file_name if record.image_id is None else record.image_id
        check_region_count(file, name, len(record.regions))
        boxes, text, offsets = self._boxes, self._text, self._offsets
        split_words, max_words = TOKENIZERS["unicode"], RegionFilter.max_words
        start = len(offsets) - 1
        for region_id, x, y, width, height, phrase in record.regions:
            try:
                check_caption(file, name, phrase)
            except DenseCapError as error:
                self.reading.drop(error)
                continue
            boxes.extend((x, y, x + width, y + height))
            text += phrase.encode(errors="ignore")
            offsets.append(len(text))
            if region_id is not None:
                with suppress(OverflowError, TypeError, ValueError):  # Only numbers are checked.
                    region_ids.append(int(region_id))
            if not 0 < (length := len(split_words(phrase))) <= max_words:
                reason = _LONG_PHRASES if length else "empty phrases: dropped"
                self.reading.report.add(reason, f"image {name}: {phrase[:80]!r}")
        self.identities.append(record.identities)
        if record.relative:
            self.relative.add(len(self.images))
        if record.maybe_thousandths:
            self.maybe_thousandths.append(len(self.images))
        if record.image_id is None:
            self.unnumbered.append(len(self.images))
        size, rows = (record.width, record.height), (start, len(offsets) - 1)
        self.images.append(
            Entry(name, record.file_name, *size, record.coco_id, record.split, *rows)
        )
