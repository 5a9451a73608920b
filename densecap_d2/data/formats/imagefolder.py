"""Hugging Face's rows of a picture and its `objects`. Boxes are x, y, width, height."""

from collections.abc import Iterator
from pathlib import Path

from ...io.jsonio import first_of
from ..records import Record
from .entries import as_objects, entries
from .entry_picture import record_of
from .reading import Reading
from .shapes import area_shows_corners, from_corners, sized_box

_LAYOUT = "like {file_name, objects: {bbox: [[x, y, w, h]], caption: [text]}}"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            record = record_of(entry, reading)
            for item in as_objects(entry["objects"], "bbox", "bboxes"):
                with reading.row(file, place, _LAYOUT):
                    box = sized_box(first_of(item, "bbox", "bboxes"))
                    if area_shows_corners(box, item.get("area")):
                        reading.note("Each bbox that its area shows to be corners is read so.")
                        box = from_corners(*box)
                    reading.add(record, box, item)
            yield record
