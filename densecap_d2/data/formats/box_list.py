"""Lists of {file_name, bbox, caption}, as `predict --json` writes, or of {file_name, regions}."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...io.jsonio import to_box, to_name
from ..records import Record, check_region_count, to_video_frame
from .entries import entries
from .entry_picture import shared_record_of
from .reading import Reading

_LAYOUT = "like {file_name, bbox: [x, y, w, h]}"
_OF_THE_PICTURE = ("file_name", "image_id", "image", "image_path")


def read(file: Path, reading: Reading) -> Iterator[Record]:
    records: dict[tuple[str, str, int | None], Record] = {}
    paths = defaultdict(set)  # The absolute paths that `predict --jsonl` gave each name.
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            named = {key: entry[key] for key in _OF_THE_PICTURE if key in entry}
            picture = shared_record_of(named, reading)
            picture.video_frame = to_video_frame(entry.get("frame"))
            path = to_name(entry["path"]) if {"path", "settings"} <= entry.keys() else ""
            paths[picture.file_name].add(path)
            record = records.setdefault((picture.file_name, path, picture.video_frame), picture)
            record.state_identity(entry.get("picture"))
            for region in regions_in(entry):
                with reading.row(file, place, _LAYOUT):
                    box = to_box(region["bbox"])
                    if min(box[2:]) < 0:
                        raise ValueError(f"{list(box)} has a negative size")
                    fields = {k: v for k, v in region.items() if k not in _OF_THE_PICTURE}
                    reading.add(record, box, fields)
            check_region_count(file, record.file_name, len(record.regions))
    for (name, path, _), record in records.items():
        # Runs in different folders may give one name to different pictures.
        if len(paths[name] - {""}) > 1:
            record.file_name = path or name
        yield record


def regions_in(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """Return an entry's regions, each as a dict that includes the keys that name its picture.

    The entry is one region, or a picture with a list of "regions", or a failed picture with an
    "error", which gives none.
    """
    if "regions" not in entry:
        return [] if "error" in entry else [entry]
    picture = {key: value for key, value in entry.items() if key in _OF_THE_PICTURE}
    return [picture | region for region in entry["regions"]]
