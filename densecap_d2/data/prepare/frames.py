"""Checking that pictures decode, and finding each image's frame.

The frame is the (width, height) of the coordinate system that an image's boxes are in. It differs
from the picture's upright size if the labels ignore EXIF, or were drawn on a resized copy. A
picture is "sideways" if its EXIF orientation swaps its width and height, and it was labelled
"unturned" if its boxes refer to the pixels as they are stored.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from ...errors import DenseCapError
from ...io.pictures import inspect_picture
from ...io.pixels import orientation_of
from ..records import Entry
from .finder import Found
from .report import Report

Size = tuple[int, int]

_SIDEWAYS = "pictures that EXIF turns by a quarter"
_IN_PLACE = "pictures that EXIF turns or mirrors"
_CHECK = "so check them with --preview"


class _Picture(NamedTuple):
    stored: Size
    upright: Size
    orientation: int  # The EXIF orientation if it keeps the size, and otherwise 1 (no change).


def check_pictures(
    images: list[Entry],
    found: Sequence[Found],
    boxes: np.ndarray,
    report: Report,
    relative: set[int],
    unit_unknown: set[int],
) -> list[Entry]:
    """Decode every picture, and determine the size that each image's boxes refer to.

    Args:
        images: The images, with the sizes that the labels state, or 0.
        found: The picture of each image.
        boxes: An array (R, 4) of x1, y1, x2, y2, modified in place. Fractions become pixels, and
            boxes are flipped or rotated if the labels ignore an EXIF orientation that keeps the
            size.
        report: Receives the missing and unreadable pictures, and the mismatches of size.
        relative: The positions in `images` of those whose boxes are fractions of the size.
        unit_unknown: The positions of those whose boxes may not be in pixels. Their boxes are not
            used to infer an orientation.

    Returns:
        The images, with `file_name`, `width`, `height` and `readable` updated.
    """
    paths = list(dict.fromkeys(picture.path for picture in found if picture.path))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        results = tqdm(pool.map(_inspect, paths), "Checking pictures", len(paths), delay=2)
        pictures = dict(zip(paths, results, strict=True))
    in_pixels = [
        (image, picture.path)
        for number, (image, picture) in enumerate(zip(images, found, strict=True))
        if picture.path and number not in relative and number not in unit_unknown
    ]
    fits = _frames_that_fit(in_pixels, pictures, boxes)
    usual = _prevailing(list(fits.values()))

    checked, in_place, ignores_exif = list[Entry](), [], list[bool]()
    for image, place in zip(images, found, strict=True):
        image = image._replace(file_name=place.name)
        if place.path is None:
            fault = "names that fit several pictures" if place.ambiguous else "missing pictures"
            report.add(f"{fault}: their images are dropped", image.file_name)
        elif isinstance(picture := pictures[place.path], str):
            report.add("unreadable pictures: their images are dropped", picture)
        else:
            recorded = image.width, image.height
            if _may_be_unturned(recorded, picture):
                unturned, remedy = _sideways_frame(recorded, picture, fits.get(place.path), usual)
                size = picture.stored if unturned else picture.upright
                if place.path in fits or 0 not in recorded:
                    ignores_exif.append(unturned)
            else:
                size, remedy = _frame(recorded, picture.upright)
            if remedy:
                given = "recorded {} x {}, ".format(*recorded) * (0 not in recorded)
                upright = "upright {} x {}".format(*picture.upright)
                report.add(remedy, f"{image.file_name}: {given}{upright}")
            image = image._replace(width=size[0], height=size[1], readable=True)
            if picture.orientation in range(2, 9):
                in_place.append((image, picture.orientation))
        if len(checked) in relative:
            boxes[image.start : image.end] *= [image.width, image.height] * 2
        checked.append(image)

    # A half turn or a mirroring keeps the size, so it cannot be detected from the boxes. Assume
    # that the labels treat EXIF as they do in the sideways pictures.
    ignored = _prevailing(ignores_exif)
    for image, orientation in in_place:
        if ignored:
            _turn(boxes[image.start : image.end], orientation, image.width, image.height)
            remedy = "the labels ignore EXIF, so their boxes are turned with them"
            report.add(f"{_IN_PLACE}: {remedy}", image.file_name)
        elif ignored is None:
            remedy = f"read upright, but the labels may ignore EXIF, {_CHECK}"
            report.add(f"{_IN_PLACE}: {remedy}", image.file_name)
    return checked


def _inspect(path: str) -> _Picture | str:
    try:
        stored, upright = inspect_picture(path)
    except DenseCapError as error:
        return str(error)
    orientation = 1
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as picture:
        orientation = orientation_of(picture)
    keeps_size = orientation in (2, 3, 4) or stored[0] == stored[1]
    return _Picture(stored, upright, orientation if keeps_size else 1)


def _may_be_unturned(recorded: Size, picture: _Picture) -> bool:
    """Tell whether a picture is sideways, and its recorded size is unknown, stored or upright."""
    sizes = picture.stored, picture.upright
    return picture.stored != picture.upright and (0 in recorded or recorded in sizes)


def _frames_that_fit(
    images: list[tuple[Entry, str]], pictures: dict[str, _Picture | str], boxes: np.ndarray
) -> dict[str, bool]:
    """Find the sideways pictures whose boxes lie inside the picture in only one orientation.

    Return a dict by path, with True for the stored orientation and False for the upright one.
    """
    fitting: dict[str, set[bool]] = {}
    for image, path in images:
        picture = pictures[path]
        if not isinstance(picture, str) and _may_be_unturned((image.width, image.height), picture):
            ends = boxes[image.start : image.end, 2:]
            for unturned, size in ((True, picture.stored), (False, picture.upright)):
                frames = fitting.setdefault(path, {True, False})
                if (ends > 1.02 * np.array(size) + 1).any():  # Labels overshoot a little.
                    frames.discard(unturned)
    return {path: frames.pop() for path, frames in fitting.items() if len(frames) == 1}


def _prevailing(votes: list[bool]) -> bool | None:
    """Return the value that at least 90% of the votes have, or None if there is no such value."""
    return next((side for side in set(votes) if votes.count(side) >= 0.9 * len(votes)), None)


def _sideways_frame(
    recorded: Size, picture: _Picture, own: bool | None, usual: bool | None
) -> tuple[bool, str | None]:
    """Return whether a sideways picture was labelled unturned, and a line for the report or None.

    `own` is the answer that this picture's boxes give, and `usual` is the prevailing answer in the
    dataset. Each is None if the boxes do not decide it.
    """
    if recorded == picture.upright and not own:
        return False, None
    unturned = usual if own is None else own
    if unturned is None:
        unturned = recorded == picture.stored
        why = f"but the boxes cannot tell, {_CHECK}"
    else:
        why = "as the boxes fit that way"
    return unturned, f"{_SIDEWAYS}: read {'unturned' if unturned else 'upright'}, {why}"


def _frame(recorded: Size, upright: Size) -> tuple[Size, str | None]:
    """Return the size at which an image was labelled, and a remark if its picture differs."""
    if recorded == upright or 0 in recorded:
        return upright, None
    differs = "recorded sizes that differ from the file's"
    if abs(recorded[0] * upright[1] / (recorded[1] * upright[0]) - 1) < 0.02:
        return recorded, f"{differs} in scale: the picture is scaled to fit its boxes"
    return upright, f"{differs} in shape: the file's size is used"


def _turn(boxes: np.ndarray, orientation: int, width: int, height: int) -> None:
    """Apply an EXIF orientation that keeps the picture's size to corner boxes (R, 4), in place."""
    if orientation >= 5:
        boxes[:] = boxes[:, [1, 0, 3, 2]]
    if orientation in (2, 3, 6, 7):
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
