"""Label Studio's exports: JSON, and JSON-MIN with the CSV that is made of it.

Coordinates are percents of the picture's size, and a box turns about its own corner.
"""

import re
from base64 import urlsafe_b64decode
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from ..jsonio import expecting, first_of, parse_cell, read_entries, to_name, to_number, to_size
from ..pictures import SUFFIXES
from ..records import Box, Record
from .reading import Reading
from .rows import named_rows
from .shapes import around_ellipse, around_points, around_turned

_GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")
_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")
_PICTURE_ADDRESS = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})(\?|$)", re.IGNORECASE)
_UNLABELLED = "tasks that were skipped or not labelled: dropped"

Shape = dict[str, Any]  # Its geometry, original_width and original_height, and its fields.


def read_full(file: Path, reading: Reading) -> Iterator[Record]:
    for number, task in read_entries(file):
        with expecting(file, f"task {number}", "like {data: {image}, annotations: [{result}]}"):
            name = _file_name(task["data"][_picture_key(task["data"])])
            annotations = first_of(task, "annotations", "completions")
            records = [
                _record(name, _shapes_of_results(annotation["result"]), reading)
                for annotation in annotations
                if not annotation.get("was_cancelled") and not annotation.get("skipped")
            ]
        if not records:
            reading.report.add(_UNLABELLED, name)
        yield from records


def read_min(file: Path, reading: Reading) -> Iterator[Record]:
    for number, task in read_entries(file):
        with expecting(file, f"task {number}", "like {image, label: [{x, y, width, height}]}"):
            yield from _read_flat_task(task, reading)


def read_csv(file: Path, reading: Reading) -> Iterator[Record]:
    for line, row in named_rows(file, "annotation_id", reading):
        with expecting(file, f"line {line}", "a row of Label Studio's CSV export"):
            lists = {k: parse_cell(c) for k, c in row.items() if c.startswith(('["', "[{", '{"'))}
            yield from _read_flat_task(row | lists, reading)


def _shapes_of_results(results: list[Any]) -> list[Shape]:
    """A box and its texts are results that share an id."""
    shapes: dict[Any, Shape] = defaultdict(dict)
    for number, result in enumerate(results):
        if "value" in result:  # A relation has none.
            shape = shapes[result.get("id", number)]
            sizes = {k: result[k] for k in ("original_width", "original_height") if k in result}
            shape |= _fields(result["value"] | sizes, result.get("from_name", "text"))
            if note := (result.get("meta") or {}).get("text"):
                shape["meta"] = note
    if len({(r.get("to_name"), r.get("item_index")) for r in results if "original_width" in r}) > 1:
        raise ValueError("it labels several pictures at once")
    return [shape for shape in shapes.values() if _geometry(shape)]


def _read_flat_task(task: dict[str, Any], reading: Reading) -> Iterator[Record]:
    """Each control has a list of its results. Texts have lost their boxes, but kept their order."""
    picture = _picture_key(task)
    name = _file_name(task[picture])
    controls = {
        key: value if isinstance(value, list) else [value]
        for key, value in task.items()
        if key != picture and key not in _BOOKKEEPING and value not in ("", None)
    }
    shapes: dict[str, Shape] = defaultdict(dict)
    drawn = {}  # The shapes of each control that has only shapes, in its order.
    for control, items in controls.items():
        places = [_geometry(item) for item in items]
        for place, item in zip(places, items, strict=True):
            if place:
                shapes[place] |= _fields(item, control)
        if all(places):
            drawn[control] = places
    if not shapes:
        reading.report.add(_UNLABELLED, name)
        return

    order = max(drawn.values(), key=len, default=[])
    for control in (control for control in controls if control not in drawn):
        items = controls[control]
        if len(items) == len(order) and len(set(order)) == len(shapes) == len(order):
            for place, item in zip(order, items, strict=True):
                shapes[place].setdefault(control, item.get("text") if type(item) is dict else item)
        elif reading.captions({control: items}):
            reading.report.add(
                "tasks whose texts and boxes cannot be paired: dropped (export the full JSON)",
                f"{name}: {len(items)} in {control!r} for {len(shapes)} shapes",
            )
            return
    yield _record(name, list(shapes.values()), reading)


def _geometry(item: Any) -> str:
    """What tells one shape from another. It is empty for what is no shape."""
    keys = [key for key in _GEOMETRY if key in item] if isinstance(item, dict) else []
    return " ".join(f"{key}={item[key]}" for key in keys)


def _fields(value: dict[str, Any], control: str) -> Shape:
    """A result's value, with what was typed or chosen under the name of its control."""
    shape = {}
    for key, item in value.items():
        if key in ("text", "choices"):
            shape[control] = item
        elif key.endswith("labels"):
            shape["labels"] = item
        elif key in _GEOMETRY or key.startswith("original_"):
            shape[key] = item
    return shape


def _record(name: str, shapes: list[Shape], reading: Reading) -> Record:
    sizes = (to_size(s.get("original_width"), s.get("original_height")) for s in shapes)
    # A picture that had not loaded when its labels were saved is recorded as 1 x 1.
    width, height = next((size for size in sizes if min(size) > 1), (0, 0))
    record = Record(name, width, height, relative=not width)
    for shape in shapes:
        if box := _box(shape, (width or 1) / 100, (height or 1) / 100):
            fields = {key: value for key, value in shape.items() if key not in _GEOMETRY}
            record.regions += reading.regions(box, fields)
        else:
            reading.leave_out("a brush stroke" if "rle" in shape else "a point", name)
    return record


def _box(shape: Shape, across: float, down: float) -> Box | None:
    """`across` and `down` are the pixels in a percent."""

    def pixels(x: Any, y: Any) -> tuple[float, float]:
        return to_number(x) * across, to_number(y) * down

    angle = to_number(shape.get("rotation") or 0)
    if "points" in shape:
        return around_points(pixels(*point) for point in shape["points"])
    if "radiusX" in shape:
        radii = pixels(shape["radiusX"], shape["radiusY"])
        return around_ellipse(*pixels(shape["x"], shape["y"]), *radii, angle)
    if "height" in shape:
        box = *pixels(shape["x"], shape["y"]), *pixels(shape["width"], shape["height"])
        return around_turned(box, angle, about_corner=True)
    return None


def _picture_key(data: dict[str, Any]) -> str:
    """The project's template names the key that holds the picture."""
    if "image" in data:
        return "image"
    for key, value in data.items():
        if isinstance(value, str) and _PICTURE_ADDRESS.search(value):
            return key
    raise KeyError("image")


def _file_name(address: Any) -> str:
    """The path in the address of an upload, of a local file, or of one in a cloud storage."""
    name = to_name(address)
    if not name.startswith(("/data/", "/tasks/")) and "://" not in name:
        return name
    url = urlsplit(name)
    query = {key: values[0] for key, values in parse_qs(url.query).items()}
    if "d" in query and "/local-files" in url.path:
        return to_name(query["d"])
    if stored := query.get("fileuri"):
        return _file_name(stored if "://" in stored else urlsafe_b64decode(stored).decode())
    return to_name(unquote(url.path))
