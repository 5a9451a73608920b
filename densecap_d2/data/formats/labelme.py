"""LabelMe: a JSON file for each picture. A shape without a caption is captioned by its label."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...io.jsonio import expecting, read_json, to_name, to_number, to_size
from ..records import Box, Record
from .beside import picture_named
from .reading import Reading
from .shapes import around_ellipse, around_points


def read(file: Path, reading: Reading) -> Iterator[Record]:
    content = read_json(file)
    with expecting(file, "as a whole", "like {imagePath, shapes: [{label, points, shape_type}]}"):
        size = to_size(content.get("imageWidth"), content.get("imageHeight"))
        record = Record(picture_named(file, to_name(content["imagePath"]), reading), *size)
        if content.get("imageData") and not (file.parent / record.file_name).is_file():
            reading.note("Pictures that are embedded as imageData are not read: files are needed.")
        for number, shape in enumerate(content["shapes"], 1):
            with reading.row(file, f"shape {number}", "like {label, points, shape_type}"):
                if box := _box(shape):
                    reading.add(record, box, shape, label="label")
                else:
                    reading.leave_out(shape["shape_type"], record.file_name)
    yield record


def _box(shape: dict[str, Any]) -> Box | None:
    if shape.get("shape_type") in ("point", "points", "line"):
        return None
    if shape.get("shape_type") == "circle":
        (x, y), rim = ([to_number(value) for value in point] for point in shape["points"])
        radius = math.dist((x, y), rim)
        return around_ellipse(x, y, radius, radius)
    return around_points(shape["points"])
