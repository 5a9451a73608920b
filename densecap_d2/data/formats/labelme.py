"""LabelMe: a JSON file for each picture. A shape's text is its description, or else its label."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ..jsonio import expecting, read_json, to_name, to_number, to_size
from ..records import Box, Record
from .reading import Reading
from .shapes import around_ellipse, around_points


def read(file: Path, reading: Reading) -> Iterator[Record]:
    content = read_json(file)
    with expecting(file, "as a whole", "like {imagePath, shapes: [{label, points, shape_type}]}"):
        size = to_size(content.get("imageWidth"), content.get("imageHeight"))
        record = Record(_picture(file, to_name(content["imagePath"])), *size)
        if content.get("imageData") and not (file.parent / record.file_name).is_file():
            reading.note("Pictures that are embedded as imageData are not read: files are needed.")
        for shape in content["shapes"]:
            if not (box := _box(shape)):
                reading.leave_out(shape["shape_type"], record.file_name)
            elif reading.field or reading.captions(shape):
                record.regions += reading.regions(box, shape)
            else:
                reading.note("A shape without a description has its label as its caption.")
                record.regions += reading.regions(box, {"description": shape.get("label")})
    yield record


def _picture(file: Path, name: str) -> str:
    """A picture and its file are often renamed together, which leaves the old name inside."""
    renamed = file.stem + PurePosixPath(name).suffix
    beside = (n for n in (name, renamed) if (file.parent / n).is_file())
    return next(beside, name)


def _box(shape: dict[str, Any]) -> Box | None:
    if shape.get("shape_type") in ("point", "points", "line"):
        return None
    if shape.get("shape_type") == "circle":
        (x, y), rim = ([to_number(value) for value in point] for point in shape["points"])
        radius = math.dist((x, y), rim)
        return around_ellipse(x, y, radius, radius)
    return around_points(shape["points"])
