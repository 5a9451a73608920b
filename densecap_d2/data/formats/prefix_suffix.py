"""Lines of {image, prefix, suffix}: a task and its answer, for Florence-2, PaliGemma or Qwen."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from ...io.jsonio import to_text
from ..records import Record
from . import florence, paligemma, qwen
from .answers import Answer
from .entries import entries
from .entry_picture import record_of
from .reading import Reading

ESCAPED = (
    "escaped"  # If this key is true, the line's phrases have escapes as in a URL, such as %3C.
)
_BOX_TOKENS = re.compile(r"(<loc_?\d+>){4}")
_LAYOUT = 'like {"image": "1.jpg", "suffix": "a dog<loc_100><loc_200><loc_500><loc_600>"}'


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            task, answer = to_text(entry.get("prefix")), to_text(entry["suffix"])
            if "bbox_2d" in answer and not _BOX_TOKENS.search(answer):
                yield from qwen.read_entry(entry, reading, file, place)
                continue
            record = record_of(entry, reading)
            record.relative = True
            model = model_of(task + answer)
            pairs, left_over = answer_of(entry)
            if not pairs and answer.strip():
                reading.report.add("lines without a <loc> box: dropped", f"{file.name}, {place}")
            elif left_over:
                example = f"{file.name}, {place}: {left_over!r:.80}"
                reading.report.add("texts in an answer that have no box: dropped", example)
            for phrase, tokens in pairs:
                with reading.row(file, place, _LAYOUT):
                    for box in model.boxes(task, tokens):
                        reading.add(record, box, {"phrase": phrase})
            if record.regions or not (pairs or answer.strip()):  # The picture may show nothing.
                yield record


def answer_of(entry: Mapping[str, Any]) -> Answer:
    """Split a line's answer into its runs of location tokens, each with its phrase."""
    task, text = to_text(entry.get("prefix")), to_text(entry["suffix"])
    answer = model_of(task + text).split(task, text)
    if entry.get(ESCAPED) is True:
        return answer._replace(pairs=[(unquote(phrase), run) for phrase, run in answer.pairs])
    return answer


def model_of(text: str) -> ModuleType:
    """Return the module, `paligemma` or `florence`, that can parse the location tokens in a text.

    Both modules have the functions `split(task, answer)` and `boxes(task, tokens)`.
    """
    return paligemma if paligemma.TOKEN.search(text) else florence
