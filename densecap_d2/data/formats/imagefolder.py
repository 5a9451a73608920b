"""The metadata.jsonl of a Hugging Face image folder. Boxes are x, y, width, height."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..jsonio import expecting, first_of, read_lines, to_box, to_name, to_size
from ..records import Record
from .reading import Reading

_LAYOUT = "like {file_name, objects: {bbox: [[x, y, w, h]], caption: [text]}}"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for number, entry in read_lines(file):
        with expecting(file, f"entry {number}", _LAYOUT):
            size = to_size(entry.get("width"), entry.get("height"))
            record = Record(to_name(first_of(entry, "file_name", "image")), *size)
            for item in _objects(entry["objects"] or []):
                record.regions += reading.regions(to_box(first_of(item, "bbox", "bboxes")), item)
        yield record


def _objects(objects: Any) -> list[dict[str, Any]]:
    """From parallel lists, unless they are a list of objects already."""
    if isinstance(objects, list):
        return objects
    lists = {key: value for key, value in objects.items() if isinstance(value, list)}
    count = len(first_of(lists, "bbox", "bboxes"))
    for key, values in lists.items():
        if values and len(values) != count:
            raise ValueError(f"it has {count} boxes, but {len(values)} in {key!r}")
    return [{key: values[i] for key, values in lists.items() if values} for i in range(count)]
