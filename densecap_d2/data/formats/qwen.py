"""Qwen's grounding files: conversations whose answers hold JSON like {bbox_2d, label}.

Corners are pixels for Qwen2.5-VL and thousandths for Qwen3-VL, and the files do not say which.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...io.jsonio import parse_cell, to_box
from ..records import Record
from . import chat
from .entries import entries
from .reading import Reading
from .shapes import from_corners, unit_of

_LAYOUT = (
    'like {image, conversations}, with {"bbox_2d": [x1, y1, x2, y2], "label": ...} in an answer'
)
# The members of a JSON object, which may nest one more object, such as "attributes".
_MEMBERS = r"[^{}]*(?:\{[^{}]*\}[^{}]*)*"
_SHAPE = re.compile(rf"\{{{_MEMBERS}(?:bbox|point)_2d{_MEMBERS}(?:\}}|$)")
_TEXT_VALUE = re.compile(r'"\s*:\s*"(?:[^"\\\n]|\\.)*"')  # From the quote that ends its key.
_BRACES = {ord("{"): "\\u007b", ord("}"): "\\u007d"}
_NOTHING = re.compile(r"\s*(```json)?\s*\[\s*\]\s*(```)?\s*")
_ASKED = re.compile(r"Locate (.+?) in (?:this|the) image")  # The question in Qwen's own examples.


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            yield from read_entry(entry, reading, file, place)


def read_entry(entry: dict[str, Any], reading: Reading, file: Path, place: str) -> Iterator[Record]:
    """Yield the record of one conversation, if its answers have shapes or are an empty list."""
    shows_nothing = (answers and _NOTHING.fullmatch(text) for answers, text in chat.turns(entry))
    if not (shapes := list(_shapes(entry))) and not any(shows_nothing):
        reading.report.add("lines without a bbox_2d: dropped", f"{file.name}, {place}")
        return
    record, *others = chat.pictures(entry, reading)
    if others:
        raise ValueError("it has several pictures, and its boxes do not say whose they are")
    unit = unit_of(entry)
    record.relative = unit is not None
    record.maybe_thousandths = not entry.get("bbox_type")
    for shape, asked in shapes:
        with reading.row(file, place, _LAYOUT):
            item = parse_cell(shape) if isinstance(shape, str) else shape
            if "bbox_2d" not in item:
                reading.leave_out("a point", record.file_name)
                continue
            box = from_corners(*(value / (unit or 1) for value in to_box(item["bbox_2d"])))
            fields = {key: value for key, value in item.items() if key != "bbox_2d"}
            reading.add(record, box, fields | {"label": item.get("label") or asked}, label="label")
    yield record


def _shapes(entry: dict[str, Any]) -> Iterator[tuple[Any, str]]:
    """Yield each shape, parsed or as its text, with the phrase that its question asked for."""
    asked = ""
    for is_answer, text in chat.turns(entry):
        if is_answer:
            # Braces in a label are escaped, so that they do not count as those of a shape.
            text = _TEXT_VALUE.sub(lambda value: value[0].translate(_BRACES), text)
            yield from ((shape, asked) for shape in _SHAPE.findall(text))
        else:
            asked = found[1] if (found := _ASKED.search(text)) else ""
    for value in entry.values():  # A script may have parsed the answer already.
        if isinstance(value, list):
            yield from ((item, "") for item in value if type(item) is dict and "bbox_2d" in item)
