"""Lines of {image, prefix, suffix}: a task and its answer, for Florence-2, PaliGemma or Qwen."""

from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from ...io.jsonio import to_text
from ..records import Record
from . import florence, paligemma, qwen
from .entries import entries
from .entry_picture import record_of
from .reading import Reading

_LAYOUT = 'like {"image": "1.jpg", "suffix": "a dog<loc_100><loc_200><loc_500><loc_600>"}'


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            task, answer = to_text(entry.get("prefix")), to_text(entry["suffix"])
            if "bbox_2d" in answer:
                yield from qwen.read_entry(entry, reading, file, place)
                continue
            record = record_of(entry, reading)
            record.relative = True
            model = model_of(task + answer)
            pairs, left_over = model.split(task, answer)
            if not pairs:
                reading.report.add("lines without a <loc> box: dropped", f"{file.name}, {place}")
            elif left_over:
                example = f"{file.name}, {place}: {left_over!r:.80}"
                reading.report.add("texts in an answer that have no box: dropped", example)
            for phrase, tokens in pairs:
                with reading.row(file, place, _LAYOUT):
                    for box in model.boxes(task, tokens):
                        reading.add(record, box, {"phrase": phrase})
            if record.regions:
                yield record


def model_of(text: str) -> ModuleType:
    """Return the module, `paligemma` or `florence`, that can parse the location tokens in a text.

    Both modules have the functions `split(task, answer)` and `boxes(task, tokens)`.
    """
    return paligemma if paligemma.TOKEN.search(text) else florence
