"""RefCOCO as Hugging Face has it: a row for each box, whose `bbox` holds corners."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...io.jsonio import parse_cell, to_box, to_id, to_name, to_size
from ..prepare.splits import one_split, split_named
from ..records import Record
from .entries import as_objects, entries
from .reading import Reading
from .shapes import from_corners, sized_box

_LAYOUT = "like {image_id, image_path, bbox: [x1, y1, x2, y2], sentences: [{raw}]}"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    records: dict[str, Record] = {}
    splits = defaultdict(list)
    for place, row in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            image, annotation = _original(row, "raw_image_info"), _original(row, "raw_anns")
            # The row's own file_name has a suffix that no picture has.
            name = to_name(row.get("image_path") or image["file_name"])
            size = to_size(image.get("width"), image.get("height"))
            if "bbox" in annotation:
                box = sized_box(annotation["bbox"])
            else:
                box = from_corners(*to_box(row["bbox"]))
            sentences = as_objects(row.get("sentences"), "raw", "sent")
            fields = {"sentences": sentences} if sentences else {"captions": row["captions"]}
            record = records.setdefault(name, Record(name, *size, to_id(row["image_id"])))
            reading.add(record, box, fields)
            splits[name].append(split_named(row.get("split") or ""))
    for name, record in records.items():
        record.split = one_split(splits[name], name, reading.report)
        yield record


def _original(row: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the original COCO entry that a row stores under `key`, usually as a JSON string."""
    value = row.get(key)
    return (parse_cell(value) if isinstance(value, str) else value) or {}
