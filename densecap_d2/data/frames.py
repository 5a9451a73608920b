"""Checking each picture, and settling the frame that its boxes are in."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import ExifTags, Image
from tqdm import tqdm

from ..errors import DenseCapError
from .finder import Found
from .pictures import inspect_picture
from .records import Entry
from .report import Report

Size = tuple[int, int]


def check_pictures(
    images: list[Entry],
    found: Sequence[Found],
    boxes: np.ndarray,
    report: Report,
    relative: set[int],
) -> list[Entry]:
    """The images with the sizes of their frames.

    `boxes` are brought into those frames in place. Those of the `relative` images are fractions.
    """
    paths = list(dict.fromkeys(picture.path for picture in found if picture.path))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        results = tqdm(pool.map(_inspect, paths), "Checking pictures", len(paths), delay=2)
        sizes = dict(zip(paths, results, strict=True))

    checked, undecided, ignores_exif = list[Entry](), [], set()
    for image, picture in zip(images, found, strict=True):
        image = image._replace(file_name=picture.name)
        if picture.path is None:
            fault = "names that fit several pictures" if picture.ambiguous else "missing pictures"
            report.add(f"{fault}: their images are dropped", image.file_name)
        elif isinstance(result := sizes[picture.path], str):
            report.add("unreadable pictures: their images are dropped", result)
        else:
            recorded, (stored, upright) = (image.width, image.height), result
            size, remedy = _frame(recorded, stored, upright)
            if remedy:
                example = "{}: recorded {} x {}, upright {} x {}"
                report.add(remedy, example.format(image.file_name, *recorded, *upright))
            image = image._replace(width=size[0], height=size[1], readable=True)
            if stored == upright:
                undecided.append((image, picture.path))
            elif recorded in result:
                ignores_exif.add(recorded == stored)
        if len(checked) in relative:
            boxes[image.start : image.end] *= [image.width, image.height] * 2
        checked.append(image)

    # A half turn or a mirroring leaves the size as it is, so the sideways pictures must tell.
    for image, path in undecided if True in ignores_exif else ():
        if (orientation := _orientation(path)) in range(2, 9):
            if False in ignores_exif:
                remedy = "some labels ignore EXIF and some do not, so check them with --preview"
            else:
                remedy = "the labels ignore EXIF, so their boxes are turned with them"
                _turn(boxes[image.start : image.end], orientation, image.width, image.height)
            report.add(f"pictures that EXIF turns or mirrors: {remedy}", image.file_name)
    return checked


def _inspect(path: str) -> tuple[Size, Size] | str:
    try:
        return inspect_picture(path)
    except DenseCapError as error:
        return str(error)


def _frame(recorded: Size, stored: Size, upright: Size) -> tuple[Size, str | None]:
    """The size that an image's boxes were drawn at, and what is done if its picture's differs."""
    if recorded == upright or 0 in recorded:
        return upright, None
    differs = "recorded sizes that differ from the file's"
    if recorded == stored:
        return recorded, f"{differs} by its EXIF rotation: the picture is read unturned"
    if abs(recorded[0] * upright[1] / (recorded[1] * upright[0]) - 1) < 0.02:
        return recorded, f"{differs} in scale: the picture is scaled to fit its boxes"
    return upright, f"{differs} in shape: the file's size is used"


def _orientation(path: str) -> int:
    with Image.open(path) as picture:
        return picture.getexif().get(ExifTags.Base.Orientation, 1)


def _turn(boxes: np.ndarray, orientation: int, width: int, height: int) -> None:
    """Do to corners (R, 4) what an EXIF orientation does to a picture whose size it keeps."""
    if orientation >= 5:
        boxes[:] = boxes[:, [1, 0, 3, 2]]
    if orientation in (2, 3, 6, 7):
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
