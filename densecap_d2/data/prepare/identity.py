"""Merging images that refer to the same picture, and making image ids unique."""

from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import PurePosixPath

import numpy as np

from ...io.jsonio import to_id
from ...structures import ImageId
from ..records import Entry, RegionArrays
from .report import Report
from .splits import one_split


def id_from_name(file_name: str) -> ImageId:
    """Return the default image id, which is the file name's stem. Predictions use the same id."""
    return to_id(PurePosixPath(file_name).stem.strip() or file_name)


def group_by_picture(pictures: Sequence[Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for number, picture in enumerate(pictures):
        groups.setdefault(picture, []).append(number)
    return list(groups.values())


def merge_images(
    images: list[Entry], groups: list[list[int]], arrays: RegionArrays, report: Report
) -> tuple[list[Entry], RegionArrays]:
    """Merge each group of images into its first, dropping regions that an earlier one has too.

    `groups` holds positions in `images`. Boxes are rescaled in place to the first image's size.
    Return the merged images and their region arrays.
    """
    if len(groups) == len(images):
        return images, arrays
    merged, rows = [], list[int]()
    for group in groups:
        first, *others = listings = [images[number] for number in group]
        start, seen = len(rows), set[tuple]()
        for image in listings:
            if image.width and image.height and first.width and first.height:
                scale = np.tile([first.width / image.width, first.height / image.height], 2)
                arrays.boxes[image.start : image.end] *= scale
            own = range(image.start, image.end)
            contents = [(*arrays.boxes[row].tolist(), arrays.phrase(row)) for row in own]
            rows += (row for row, content in zip(own, contents, strict=True) if content not in seen)
            seen.update(contents)
        if others:
            report.add("pictures that are listed more than once: joined", first.file_name)
        merged.append(
            first._replace(
                start=start,
                end=len(rows),
                split=one_split((image.split for image in listings), first.file_name, report),
                aliases=tuple(dict.fromkeys(image.id for image in others if image.id != first.id)),
            )
        )
    return merged, arrays.take(rows)


def with_distinct_ids(images: list[Entry]) -> list[Entry]:
    """Replace duplicate image ids with the pictures' stems or, if those clash too, their paths.

    Duplicates arise when each split numbers its images from 1. The old id is kept as an alias.
    """
    ids = [image.id for image in images]
    for fallback in (
        lambda image, _: id_from_name(image.file_name),
        lambda image, _: image.file_name,
        lambda image, number: f"{image.file_name}#{number}",
    ):
        uses = Counter(ids)
        for number, image in enumerate(images):
            if uses[ids[number]] > 1:
                ids[number] = fallback(image, number)
    return [
        image if new == image.id else image._replace(id=new, aliases=(image.id, *image.aliases))
        for image, new in zip(images, ids, strict=True)
    ]
