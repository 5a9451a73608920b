"""Checking each picture, and settling the frame that its boxes are in."""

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
    orientation: int  # EXIF's, where it leaves the size as it is. 1 changes nothing.


def check_pictures(
    images: list[Entry],
    found: Sequence[Found],
    boxes: np.ndarray,
    report: Report,
    relative: set[int],
    unit_unknown: set[int],
) -> list[Entry]:
    """Return the images with the sizes of their frames, and bring `boxes` into those in place.

    The boxes of the `relative` images are fractions, and those of `unit_unknown` may not be pixels.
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

    # A half turn or a mirroring leaves the size as it is, so the sideways pictures must tell.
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
    """Tell whether a picture is stored sideways, and its recorded size allows either frame."""
    sizes = picture.stored, picture.upright
    return picture.stored != picture.upright and (0 in recorded or recorded in sizes)


def _frames_that_fit(
    images: list[tuple[Entry, str]], pictures: dict[str, _Picture | str], boxes: np.ndarray
) -> dict[str, bool]:
    """Map each sideways picture whose boxes fit only one way to whether that is as stored."""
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
    """Return what nine in ten votes say, or None if they disagree or there are none."""
    return next((side for side in set(votes) if votes.count(side) >= 0.9 * len(votes)), None)


def _sideways_frame(
    recorded: Size, picture: _Picture, own: bool | None, usual: bool | None
) -> tuple[bool, str | None]:
    """Return whether a sideways picture was labelled unturned, and what to report of that.

    `own` is what its boxes show, and `usual` is what those of the other pictures show.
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
    """Do to corners (R, 4) what an EXIF orientation does to a picture whose size it keeps."""
    if orientation >= 5:
        boxes[:] = boxes[:, [1, 0, 3, 2]]
    if orientation in (2, 3, 6, 7):
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
