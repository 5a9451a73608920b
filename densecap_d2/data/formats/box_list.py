"""A list of {file_name, bbox, caption}, as `predict --json` writes, or of pictures with theirs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..jsonio import expecting, read_lines, to_box, to_name
from ..records import Record, check_region_count
from .reading import Reading


def read(file: Path, reading: Reading) -> Iterator[Record]:
    records: dict[str, Record] = {}
    for number, entry in read_lines(file):
        with expecting(file, f"entry {number}", "like {file_name, bbox: [x, y, w, h]}"):
            name = to_name(entry["file_name"])
            record = records.setdefault(name, Record(name))
            for region in regions_in(entry):
                box = to_box(region["bbox"])
                if min(box[2:]) < 0:
                    raise ValueError(f"{list(box)} has a negative size")
                del region["file_name"]
                record.regions += reading.regions(box, region)
        check_region_count(file, name, len(record.regions))
    yield from records.values()


def regions_in(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """An entry is one region, or a picture with its "regions" or an "error" in their place."""
    return [entry | region for region in entry.get("regions", [] if "error" in entry else [{}])]
