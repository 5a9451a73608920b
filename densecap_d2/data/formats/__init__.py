"""The layouts of label files: a reader for each, and telling which one a file is in."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import DenseCapError
from ..jsonio import key_paths
from ..records import Record
from . import (
    box_list,
    coco,
    cvat,
    florence,
    imagefolder,
    label_studio,
    labelme,
    odvg,
    table,
    via,
    visual_genome,
)
from .reading import Reading
from .rows import first_lines


class Format(NamedTuple):
    name: str
    read: Callable[[Path, Reading], Iterator[Record]]


BOX_LIST = Format("a list of boxes", box_list.read)
COCO = Format("COCO-style JSON", coco.read)
CVAT = Format("CVAT XML", cvat.read)
LABELME = Format("LabelMe JSON", labelme.read)
TABLE = Format("a table", table.read)
VISUAL_GENOME = Format("Visual Genome's layout", visual_genome.read)

# A JSON file is in the format of its first key that is listed here. "item" is an entry of a list.
_BY_KEY = {
    r"images\.item\.(id|file_name)|annotations\.item\.(image_id|bbox)": COCO,
    r"shapes|imagePath": LABELME,
    r"item\.regions\.item\.(x|phrase)": VISUAL_GENOME,
    r"_via_\w+|.+\.(shape|file)_attributes": Format("VIA JSON", via.read_json_export),
    r"item\.(annotations|completions)\.item\.result|item\.drafts": Format(
        "Label Studio JSON", label_studio.read_full
    ),
    r"item\.([^.]+\.item\.original_width|annotation_id)": Format(
        "Label Studio JSON-MIN", label_studio.read_min
    ),
    r"(item\.)?suffix": Format("Florence-2 JSON Lines", florence.read),
    r"(item\.)?(grounding\.regions|detection\.instances)": Format("ODVG JSON Lines", odvg.read),
    r"(item\.)?objects\.(item\.)?bbox(es)?": Format(
        "a Hugging Face image folder", imagefolder.read
    ),
}
# A table is in the format that has one of these in its first lines, or else is a plain one.
_BY_TEXT = {
    "region_shape_attributes": Format("VIA CSV", via.read_csv_export),
    '""original_width""': Format("Label Studio CSV", label_studio.read_csv),
}
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", *TABLE_SUFFIXES)
KNOWN = (
    "The exports of Label Studio, CVAT, LabelMe and VIA are read, as are COCO-style JSON, Visual "
    "Genome's layout, JSON Lines for Florence-2, ODVG or Hugging Face, and a CSV file with the "
    f"columns {', '.join(table.COLUMNS)}."
)


def recognise(file: Path) -> Format:
    """The format of a file, by how it starts. If it has none, the error says why."""
    suffix = file.suffix.lower()
    if suffix == ".xml":
        cvat.check_root(file)
        return CVAT
    if suffix in TABLE_SUFFIXES:
        lines = first_lines(file)
        for mark, found in _BY_TEXT.items():
            if any(mark in line for line in lines):
                return found
        table.find_layout(file, lines)
        return TABLE
    if suffix in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
        raise DenseCapError(f"{file}: {suffix} files are not read. Save it as CSV in UTF-8.")

    keys = []
    for key in key_paths(file):
        for pattern, found in _BY_KEY.items():
            if re.fullmatch(pattern, key):
                return found
        keys.append(key.removeprefix("item."))
    if "bbox" in keys or "regions.item.bbox" in keys:  # Last, as the others may have it too.
        return BOX_LIST
    outer = [f"{key!r:.40}" for key in keys if "." not in key and key != "item"]
    content = f"its keys are {', '.join(outer[:6])}" if outer else "it has no keys"
    raise DenseCapError(
        f"{file} is JSON, but holds no regions in a known layout: {content}. {KNOWN}"
    )
