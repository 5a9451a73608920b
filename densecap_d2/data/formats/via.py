"""The VGG Image Annotator, versions 1 and 2: a project, or its export as JSON or CSV."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...io.jsonio import expecting, parse_cell, read_json, to_name, to_number
from ..records import Box, Record
from .reading import Reading
from .rows import named_rows
from .shapes import around_ellipse, around_points

_LAYOUT = "like {filename, regions: [{shape_attributes, region_attributes}]}"


def read_json_export(file: Path, reading: Reading) -> Iterator[Record]:
    content = read_json(file)
    with expecting(file, "as a whole", "VIA's project or export"):
        images = _values(content["_via_img_metadata"] if "_via_settings" in content else content)
    for number, image in enumerate(images, 1):
        with reading.row(file, f"image {number}", _LAYOUT):
            record = Record(to_name(image["filename"]))
            for region in _values(image["regions"]):
                with reading.row(file, f"image {number}", _LAYOUT):
                    _add(record, region["shape_attributes"], region["region_attributes"], reading)
            yield record


def read_csv_export(file: Path, reading: Reading) -> Iterator[Record]:
    records: dict[str, Record] = {}
    for line, row in named_rows(file, "region_shape_attributes", reading):
        with reading.row(file, f"line {line}", "a row of VIA's CSV export"):
            name = to_name(row.get("filename", row.get("#filename")))
            record = records.setdefault(name, Record(name))
            if shape := parse_cell(row["region_shape_attributes"]):
                _add(record, shape, parse_cell(row["region_attributes"]) or {}, reading)
    yield from records.values()


def _values(collection: Any) -> list[Any]:
    """Return the items of a collection, which is a dict in VIA 1 and a list in VIA 2."""
    return list(collection.values() if isinstance(collection, dict) else collection)


def _add(record: Record, shape: Any, attributes: Any, reading: Reading) -> None:
    if box := _box(shape):
        reading.add(record, box, attributes)
    else:
        reading.leave_out(shape["name"], record.file_name)


def _box(shape: dict[str, Any]) -> Box | None:
    def numbers(*keys: str) -> Iterator[float]:
        return (to_number(shape[key]) for key in keys)

    match shape["name"]:
        case "rect":
            x, y, width, height = numbers("x", "y", "width", "height")
            return x, y, width, height
        case "circle":
            return around_ellipse(*numbers("cx", "cy", "r", "r"))
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, rx, ry, math.degrees(to_number(shape.get("theta", 0))))
        case "polygon" | "polyline":
            return around_points(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
    return None
