"""ODVG JSON Lines, as Grounding DINO is trained on. Boxes are corners."""

from collections.abc import Iterator
from pathlib import Path

from ..jsonio import expecting, first_of, read_lines, to_box, to_name, to_size
from ..records import Record
from .reading import Reading
from .shapes import from_corners

_LAYOUT = "like {filename, grounding: {regions: [{bbox: [x1, y1, x2, y2], phrase}]}}"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for number, entry in read_lines(file):
        with expecting(file, f"entry {number}", _LAYOUT):
            size = to_size(entry.get("width"), entry.get("height"))
            record = Record(to_name(first_of(entry, "filename", "file_name")), *size)
            labels = first_of(entry, "grounding", "detection")
            for region in first_of(labels, "regions", "instances"):
                boxes = region["bbox"]  # One, or several for the same phrase.
                for box in boxes if all(isinstance(box, list) for box in boxes) else [boxes]:
                    record.regions += reading.regions(from_corners(*to_box(box)), region)
        yield record
