"""Label Studio's JSON-MIN export, and its CSV export, which has the same fields.

Each control (a tag of the labelling template) has a list of its results. Texts are not linked to
their boxes, so the two are paired by their order.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...io.jsonio import parse_cell
from ..records import Record
from .entries import entries
from .label_studio import UNLABELLED, Shape, fields_of, geometry, record_with
from .label_studio_data import file_name, picture_keys
from .reading import Reading
from .rows import named_rows

_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")


def read_min(file: Path, reading: Reading) -> Iterator[Record]:
    for place, task in entries(file, reading):
        with reading.row(file, place, "like {image, label: [{x, y, width, height}]}"):
            yield from _read_task(task, reading, file, place)


def read_csv(file: Path, reading: Reading) -> Iterator[Record]:
    for line, row in named_rows(file, "annotation_id", reading):
        with reading.row(file, f"line {line}", "a row of Label Studio's CSV export"):
            lists = {k: parse_cell(c) for k, c in row.items() if c.startswith(('["', "[{", '{"'))}
            yield from _read_task(row | lists, reading, file, f"line {line}")


def _read_task(task: dict[str, Any], reading: Reading, file: Path, place: str) -> Iterator[Record]:
    picture = picture_keys(task)[0]
    if isinstance(task[picture], list):
        raise ValueError("it has several pictures, which only the full JSON export tells apart")
    name, captions = file_name(task[picture]), reading.captions
    skipped = {picture, *_BOOKKEEPING, *captions.choice.of_pictures}
    if not captions.choice.field:
        for key in set(_data_columns(task, picture)) - skipped:
            captions.saw_of_picture(key)
            skipped.add(key)
    controls = {
        key: value if isinstance(value, list) else [value]
        for key, value in task.items()
        if key not in skipped and value not in ("", None, [])
    }
    shapes: dict[str, Shape] = defaultdict(dict)
    drawn = {}  # For each control whose results are all shapes: their `geometry` keys, in order.
    for control, items in controls.items():
        places = [geometry(item) for item in items]
        for key, item in zip(places, items, strict=True):
            if key:
                shapes[key] |= fields_of(item, control)
        if all(places):
            drawn[control] = places
    if not shapes:
        reading.report.add(UNLABELLED, name)
        return

    order, unpaired = max(drawn.values(), key=len, default=[]), []
    for control in (control for control in controls if control not in drawn):
        texts = [item.get("text") if type(item) is dict else item for item in controls[control]]
        if any(isinstance(text, str | list) for text in texts):
            captions.note_unattached_field(control, len(texts), len(shapes))
        if len(texts) == len(order) and len(set(order)) == len(shapes) == len(order):
            for key, text in zip(order, texts, strict=True):
                shapes[key].setdefault(control, text)
        elif captions.are_among({control: texts}):
            unpaired.append(f"{name}: {len(texts)} in {control!r} for {len(shapes)} shapes")
        elif len(texts) > 1:
            reading.note(f"Some of {control!r} cannot be paired with boxes: export the full JSON.")
    if unpaired:
        reason = "tasks whose texts and boxes cannot be paired: dropped (export the full JSON)"
        reading.report.add(reason, unpaired[0])
    else:
        yield record_with(name, list(shapes.values()), reading, file, place)


def _data_columns(task: dict[str, Any], picture: str) -> list[str]:
    """Return the keys that hold the task's input data rather than its labels, or [] if unknown.

    The export puts those keys before "id", unless its keys were sorted.
    """
    keys = list(task)
    before = keys[: keys.index("id")] if "id" in task and keys != sorted(keys) else []
    lists = (task[key] for key in before if isinstance(task[key], list))
    has_shapes = any(geometry(item) for items in lists for item in items)
    return before if picture in before and not has_shapes else []
