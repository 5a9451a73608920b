"""Label Studio's JSON: a list of tasks, or the file of one task or of one annotation.

Coordinates are percentages of the picture's size, and a box rotates about its top left corner. A
"control" is a tag of the labelling template, such as a text area, and a "result" is one value that
a control produced.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...io.jsonio import first_of, to_number, to_size
from ..records import Box, Record
from .entries import entries
from .label_studio_data import file_name, picture_keys
from .reading import Reading
from .shapes import around_ellipse, around_points, around_turned

UNLABELLED = "tasks that were skipped or not labelled: dropped"
_LAYOUT = "like {data: {image}, annotations: [{result}]}"
_NO_BOX = {
    "rle": "a brush stroke",
    "vertices": "a vector",
    "imageDataURL": "a bitmask",
    "sequence": "a video's track",
    "x": "a point",
}
_GEOMETRY = (*_NO_BOX, "y", "width", "height", "radiusX", "radiusY", "rotation", "points")
_ANSWERS = ("text", "choices", "taxonomy", "number", "rating", "datetime")

Shape = dict[str, Any]  # Its geometry, original_width and original_height, and its fields.


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            # A file from a target storage is one annotation, with its task inside.
            if "result" in entry:
                data, annotations = entry["task"]["data"], [entry]
            # An export lists every task's annotations, even if there are none. This is an import.
            elif "predictions" in entry and not entry.keys() & {"annotations", "completions"}:
                data, annotations = entry["data"], entry["predictions"][:1]
                reading.note("The tasks have no annotations, so their predictions are read.")
            else:
                data, annotations = entry["data"], first_of(entry, "annotations", "completions")
            done = [a for a in annotations if not a.get("was_cancelled") and not a.get("skipped")]
            if not done:
                reading.report.add(UNLABELLED, data[picture_keys(data)[0]])
            for annotation in done:
                for name, results in _by_picture(data, annotation["result"]).items():
                    yield record_with(name, _shapes(results), reading, file, place)


def geometry(item: Any) -> str:
    """Return a string of an item's coordinates to identify its shape by, or "" for a non-shape."""
    if not isinstance(item, dict):
        return ""
    keys = [key for key in _GEOMETRY if key in item]
    if not keys and "original_width" in item and not any(key in item for key in _ANSWERS):
        return str(item)  # It was drawn on the picture, with a tool that we do not know.
    return " ".join(f"{key}={item[key]}" for key in keys)


def fields_of(value: dict[str, Any], control: str) -> Shape:
    """Return a result's geometry and labels, and its text or choices under the key `control`."""
    shape = {}
    for key, item in value.items():
        if key in _GEOMETRY or key.startswith("original_"):
            shape[key] = item
        elif item and key in ("text", "choices"):
            shape[control] = item
        elif item and key.endswith("labels"):
            shape["labels"] = item
    return shape


def record_with(name: str, shapes: list[Shape], reading: Reading, file: Path, place: str) -> Record:
    """Return the record of the picture `name`, with regions for those shapes that give a box.

    The other shapes are reported. `file` and `place` locate the task in error messages.
    """
    sizes = (to_size(s.get("original_width"), s.get("original_height")) for s in shapes)
    # A picture that had not loaded when its labels were saved is recorded as 1 x 1.
    width, height = next((size for size in sizes if min(size) > 1), (0, 0))
    record = Record(name, width, height, relative=not width)
    for shape in shapes:
        with reading.row(file, place, "a shape like {x, y, width, height}"):
            if box := _box(shape, (width or 1) / 100, (height or 1) / 100):
                reading.add(record, box, {k: v for k, v in shape.items() if k not in _GEOMETRY})
            else:
                kinds = (kind for key, kind in _NO_BOX.items() if key in shape)
                reading.leave_out(next(kinds, "a shape of an unknown kind"), name)
    return record


def _by_picture(data: dict[str, Any], results: list[Any]) -> dict[str, list[Any]]:
    """Group results by picture name. A task may have a list of pictures, or several Image tags."""
    keys = picture_keys(data)
    tags = {result.get("to_name") for result in results if "original_width" in result}
    if len(tags) > 1 and not tags <= set(keys):
        raise ValueError(
            f"it labels several pictures, and its tags {sorted(map(str, tags))} are not named "
            f"after their keys {keys}"
        )
    found = defaultdict(list)
    for result in results:
        if "value" in result:  # Relations between regions have no "value".
            address = data[result["to_name"] if result.get("to_name") in keys else keys[0]]
            if isinstance(address, list):
                address = address[result.get("item_index") or 0]
            found[file_name(address)].append(result)
    first = data[keys[0]]
    return found or {file_name(a): [] for a in (first if isinstance(first, list) else [first])}


def _shapes(results: list[Any]) -> list[Shape]:
    """Join the results that share an id, as a box and its texts do."""
    shapes: dict[Any, Shape] = defaultdict(dict)
    drawn = set()
    for number, result in enumerate(results):
        key = result.get("id", number)
        sizes = {k: result[k] for k in ("original_width", "original_height") if k in result}
        shapes[key] |= fields_of(value := result["value"] | sizes, result.get("from_name", "text"))
        if note := (result.get("meta") or {}).get("text"):
            shapes[key]["meta"] = note
        if geometry(value):
            drawn.add(key)
    return [shape for key, shape in shapes.items() if key in drawn]


def _box(shape: Shape, across: float, down: float) -> Box | None:
    """Return a shape's bounding box, or None for a shape that has none, such as a point.

    `across` and `down` are one percent of the picture's width and height, in the result's unit.
    """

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
