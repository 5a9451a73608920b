"""ms-swift's grounding files: chats whose <ref-object> and <bbox> tags refer to `objects`."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from ...io.jsonio import to_box
from ..records import Record
from . import chat
from .entries import entries
from .reading import Reading
from .shapes import from_corners, unit_of

_LAYOUT = "like {messages, images, objects: {ref: [text], bbox: [[x1, y1, x2, y2]]}}"
_REF, _BOX = "<ref-object>", "<bbox>"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            objects = entry.get("objects") or {}
            if not (boxes := objects.get("bbox")):
                reading.report.add("lines without objects: dropped", f"{file.name}, {place}")
                continue
            records, unit = chat.pictures(entry, reading), unit_of(objects)
            owners = objects.get("image_id") or [0] * len(boxes)
            phrases = _phrases(chat.turns(entry), objects.get("ref") or [], len(boxes))
            for values, owner, phrase in zip(boxes, owners, phrases, strict=True):
                with reading.row(file, place, _LAYOUT):
                    record = records[owner]
                    record.relative = unit is not None
                    if len(values) == 2:
                        reading.leave_out("a point", record.file_name)
                    else:
                        box = from_corners(*(value / (unit or 1) for value in to_box(values)))
                        reading.add(record, box, {"ref": phrase}, label="ref")
            yield from records


def _phrases(turns: list[tuple[bool, str]], refs: list[Any], count: int) -> list[Any]:
    """Return the phrase for each of `count` boxes, by the order of the tags in the turns.

    `refs` are the phrases of the <ref-object> tags. One of them may belong to several boxes.
    """
    if not refs:  # Each question gives a box, and its answer describes it.
        asked = [text.count(_BOX) for is_answer, text in turns if not is_answer]
        answers = [text for is_answer, text in turns if is_answer]
        if sum(asked) == count and max(asked) == 1 and len(answers) == count:
            return answers
    marks = re.findall(f"{_REF}|{_BOX}", " ".join(text for _, text in turns))
    runs = [len(list(run)) for _, run in groupby(marks)]
    if marks.count(_REF) == len(refs) and marks.count(_BOX) == count and not len(runs) % 2:
        first, second = runs[::2], runs[1::2]
        pairs = (
            zip(first, second, strict=True) if marks[0] == _REF else zip(second, first, strict=True)
        )
        phrases, left = [], iter(refs)
        for texts, boxes in pairs:
            own = [next(left) for _ in range(texts)]
            phrases += own * boxes if texts == 1 else own if texts == boxes else []
        if len(phrases) == count:
            return phrases
    if len(refs) != count:
        raise ValueError(f"its marks do not say which of {len(refs)} refs its {count} boxes have")
    return refs
