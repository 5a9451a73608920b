"""The formats of label files: a reader for each, and detection of a file's format."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import DenseCapError
from ..records import Record
from . import (
    box_list,
    coco,
    createml,
    cvat,
    flickr_entities,
    imagefolder,
    label_studio,
    label_studio_flat,
    labelme,
    odvg,
    prefix_suffix,
    qwen,
    refcoco,
    refcoco_rows,
    swift,
    table,
    via,
    visual_genome,
    voc,
    xml_files,
)
from .entries import LINES_SUFFIXES, layout_keys
from .reading import Reading
from .rows import first_lines


class Format(NamedTuple):
    name: str
    read: Callable[[Path, Reading], Iterator[Record]]
    per_picture: bool = False  # Whether each picture or task always has a file of its own.
    # Given a label file, lists the other files that `read` opens.
    companions: Callable[[Path], list[Path]] = lambda file: []


BOX_LIST = Format("a list of boxes", box_list.read)
COCO = Format("COCO-style JSON", coco.read)
REFCOCO = Format("RefCOCO", refcoco.read, companions=refcoco.companions)
TABLE = Format("a table", table.read)
VISUAL_GENOME = Format(
    "Visual Genome's layout", visual_genome.read, companions=visual_genome.companions
)
_CVAT = Format("CVAT XML", cvat.read)
_FLICKR = Format("Flickr30k Entities", flickr_entities.read, True, flickr_entities.companions)
_VOC = Format("Pascal VOC", voc.read, True, voc.companions)
_QWEN = Format("Qwen's grounding conversations", qwen.read)
_SWIFT = Format("ms-swift's grounding conversations", swift.read)
_ONE_IMAGE = Format(
    "Visual Genome's layout, a file for each picture",
    visual_genome.read_one_image,
    True,
    visual_genome.companions_near,
)
_FLAT = Format(
    "a flat list of regions", visual_genome.read_flat, companions=visual_genome.companions_near
)

# Maps patterns of key paths to formats. The first key in a file that matches one decides its
# format. In a key path, "item" stands for an element of a list.
_LABEL_STUDIO = (
    r"((annotations|completions|predictions)\.item\.result|drafts|result\.item\.(from_name|value))"
)
_BY_KEY = {
    r"images\.item\.(id|file_name)|annotations\.item\.(image_id|bbox)": COCO,
    r"shapes|imagePath": Format("LabelMe JSON", labelme.read, True),
    r"item\.regions\.(item\.)?x": VISUAL_GENOME,
    r"regions\.(item\.)?x": _ONE_IMAGE,
    r"_via_\w+|.+\.(shape|file)_attributes": Format("VIA JSON", via.read_json_export),
    rf"item\.{_LABEL_STUDIO}": Format("Label Studio JSON", label_studio.read),
    _LABEL_STUDIO: Format("Label Studio JSON, a file for each task", label_studio.read, True),
    r"(item\.)?((?!result\.)[^.]+\.item\.original_width|annotation_id)": Format(
        "Label Studio JSON-MIN", label_studio_flat.read_min
    ),
    r"(item\.)?annotations?\.item\.coordinates": Format("CreateML JSON", createml.read),
    r"(item\.)?(raw_anns|raw_image_info|global_image_id)": Format(
        "Hugging Face's RefCOCO", refcoco_rows.read
    ),
    r"(item\.)?suffix": Format(
        "Florence-2's, PaliGemma's or Qwen's JSON Lines", prefix_suffix.read
    ),
    r"(item\.)?(grounding\.regions|detection\.instances)": Format("ODVG JSON Lines", odvg.read),
    r"(item\.)?objects\.ref": _SWIFT,
    r"(item\.)?[^.]+\.item\.bbox_2d": _QWEN,
}
# If no key matches `_BY_KEY`, the first format here whose patterns all match is used. These keys
# also occur in other formats, so they are tried last.
_BY_ALL_KEYS = {
    (r"messages|conversations", r"objects\.bbox"): _SWIFT,
    (r"objects\.(item\.)?bbox(es)?",): Format("Hugging Face's objects", imagefolder.read),
    (r"(regions\.item\.)?bbox",): BOX_LIST,
    (r"messages|conversations",): _QWEN,
    tuple(rf"(results\.item\.)?({key})" for key in ("x", "width", "image(_id)?|file_name")): _FLAT,
}
# A table with one of these strings in its first lines has that format. Any other is a `TABLE`.
_BY_TEXT = {
    "region_shape_attributes": Format("VIA CSV", via.read_csv_export),
    '""original_width""': Format("Label Studio CSV", label_studio_flat.read_csv),
}
_NOT_READ = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "Save it as CSV in UTF-8."),
    ".arrow": "Load it with Hugging Face's `datasets`, and save it with `to_parquet`.",
}
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SUFFIXES = (".json", *LINES_SUFFIXES, ".xml", ".parquet", *TABLE_SUFFIXES, *_NOT_READ)
KNOWN = (
    "The exports of Label Studio, CVAT, LabelMe and VIA are read, as are COCO-style JSON, Pascal "
    "VOC, CreateML, Visual Genome, RefCOCO, Flickr30k Entities, the grounding files of Florence-2, "
    "PaliGemma, Qwen, ms-swift and ODVG, Hugging Face's JSON Lines and Parquet, and a CSV file "
    f"with the columns {', '.join(table.COLUMNS)}."
)


def may_hold_labels(name: str) -> bool:
    """Tell from a file's name whether it could be a label file.

    Names of digits alone count, because Label Studio's storage names its files by number.
    """
    is_refs = "refs" in name and refcoco.is_refs(Path(name))
    return name.lower().endswith(_SUFFIXES) or name.isdecimal() or is_refs


def recognise(file: Path) -> Format:
    """Detect a label file's format from its name and first contents, or raise DenseCapError."""
    suffix = file.suffix.lower()
    if suffix in _NOT_READ:
        raise DenseCapError(f"{file}: {suffix} files are not read. {_NOT_READ[suffix]}")
    if refcoco.is_refs(file):
        return REFCOCO
    if suffix == ".xml":
        return _xml_format(file)
    if suffix in TABLE_SUFFIXES:
        lines = first_lines(file)
        for mark, found in _BY_TEXT.items():
            if any(mark in line for line in lines):
                return found
        table.find_layout(file, lines)
        return TABLE
    return _format_by_keys(file)


def _xml_format(file: Path) -> Format:
    match xml_files.root_tag(file):
        case "annotations":
            return _CVAT
        case "annotation":
            return _FLICKR if flickr_entities.sentences_of(file).parent.is_dir() else _VOC
        case tag:
            raise DenseCapError(
                f"{file} is XML that starts with <{tag:.40}>, which is no known layout. "
                f"{xml_files.EXPORT}"
            )


def _format_by_keys(file: Path) -> Format:
    seen: dict[str, None] = {}
    for key in layout_keys(file):
        if key not in seen:
            seen[key] = None
            for pattern, found in _BY_KEY.items():
                if re.fullmatch(pattern, key):
                    return found
    keys = [key.removeprefix("item.") for key in seen]
    for patterns, found in _BY_ALL_KEYS.items():
        if all(any(re.fullmatch(pattern, key) for key in keys) for pattern in patterns):
            return found
    if seen.keys() in ({"id", "regions"}, {"image_id", "regions"}):  # A picture without regions.
        return _ONE_IMAGE
    outer = [f"{key!r:.40}" for key in keys if "." not in key and key != "item"]
    content = f"its keys are {', '.join(outer[:6])}" if outer else "it has no keys"
    raise DenseCapError(f"{file} holds no regions in a known layout: {content}. {KNOWN}")
