"""ODVG JSON Lines, as Grounding DINO is trained on. Boxes are corners."""

from collections.abc import Iterator
from pathlib import Path

from ...io.jsonio import first_of, to_box
from ..records import Record
from .entries import entries
from .entry_picture import record_of
from .reading import Reading
from .shapes import from_corners

_LAYOUT = "like {filename, grounding: {regions: [{bbox: [x1, y1, x2, y2], phrase}]}}"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            record = record_of(entry, reading)
            labels = first_of(entry, "grounding", "detection")
            for region in first_of(labels, "regions", "instances"):
                with reading.row(file, place, _LAYOUT):
                    boxes = region["bbox"]  # One, or several for the same phrase.
                    for box in boxes if all(isinstance(box, list) for box in boxes) else [boxes]:
                        reading.add(record, from_corners(*to_box(box)), region)
            yield record
