"""A flat list of {file_name, bbox, caption}, such as `predict --json` writes."""

from collections.abc import Iterator
from pathlib import Path

from ..jsonio import expecting, read_lines, to_box, to_name
from ..records import Record, check_region_count
from .reading import Reading


def read(file: Path, reading: Reading) -> Iterator[Record]:
    records: dict[str, Record] = {}
    for number, entry in read_lines(file):
        with expecting(file, f"entry {number}", "like {file_name, bbox: [x, y, w, h]}"):
            name, box = to_name(entry["file_name"]), to_box(entry["bbox"])
            if min(box[2:]) < 0:
                raise ValueError(f"{list(box)} has a negative size")
            del entry["file_name"]
            record = records.setdefault(name, Record(name))
            record.regions += reading.regions(box, entry)
        check_region_count(file, name, len(record.regions))
    yield from records.values()
