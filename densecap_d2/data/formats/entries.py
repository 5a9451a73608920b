"""The entries of a label file, whether it is a JSON list, one object, JSON Lines or Parquet."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from ...errors import DenseCapError
from ...io.jsonio import MAX_DEPTH, key_paths, read_lines, text_lines
from . import parquet
from .reading import Reading

LINES_SUFFIXES = (".jsonl", ".ndjson")
_PEEK = 200  # How many lines are read to detect a file's layout.
_LONG_LINE = 2**22  # A line with more characters is taken to be a whole JSON file, not one entry.
_NOT_UTF8 = re.compile(r"[\udc80-\udcff]")
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is null, as in other JSON.


def entries(file: Path, reading: Reading) -> Iterator[tuple[str, Any]]:
    """Stream (place, entry) pairs from a file, where place is a text such as "line 3".

    A malformed line of JSON Lines is passed to `reading.drop`.
    """
    if parquet.is_parquet(file):
        yield from ((f"row {number}", row) for number, row in enumerate(parquet.rows(file), 1))
    elif not _is_json_lines(file):
        yield from ((f"entry {number}", entry) for number, entry in read_lines(file))
    else:
        for number, line in text_lines(file):
            if (entry := _parse(line)) is None:
                problem = "it is not a whole JSON object. Mend it, or export the file again."
            elif not line.isascii() and _NOT_UTF8.search(line):
                problem = "its text is not UTF-8. Save the file again in UTF-8."
            else:
                yield f"line {number}", entry
                continue
            reading.drop(DenseCapError(f"{file}, line {number}: {problem}"))


def layout_keys(file: Path) -> Iterator[str]:
    """Yield the key paths near a file's start, such as "item.objects.bbox", perhaps with repeats.

    "item" stands for a row, a line or a list's element.
    """
    if parquet.is_parquet(file):
        yield from parquet.key_paths(file)
    elif _is_json_lines(file):
        for _, line in islice(text_lines(file), _PEEK):
            yield from _keys(_parse(line), "item")
    else:
        yield from key_paths(file)


def as_objects(objects: Any, *box_keys: str) -> list[Any]:
    """Return `objects` as a list of dicts, converting Hugging Face's dict of parallel lists.

    `box_keys` are the possible names of the list that has one element per object.
    """
    if not isinstance(objects, dict):
        return list(objects or [])
    lists = {key: value for key, value in objects.items() if isinstance(value, list)}
    count = max(len(lists.get(key, ())) for key in box_keys)
    for key, values in lists.items():
        if values and len(values) != count:
            raise ValueError(f"it has {count} boxes, but {len(values)} in {key!r}")
    return [{key: values[i] for key, values in lists.items() if values} for i in range(count)]


def _is_json_lines(file: Path) -> bool:
    """Tell whether each line is an entry, so that a broken one need not spoil the others."""
    if file.suffix.lower() == ".zip":
        return False
    lines = [line for _, line in islice(text_lines(file, _LONG_LINE), 3)]
    if file.suffix.lower() in LINES_SUFFIXES:
        return any(line.startswith("{") and _parse(line) for line in lines)
    return len(lines) > 1 and bool(_parse(lines[0])) and any(map(_parse, lines[1:]))


def _parse(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(entry := _DECODER.decode(line), dict):
            return entry
    return None


def _keys(value: Any, path: str, depth: int = 0) -> Iterator[str]:
    yield path
    if isinstance(value, dict | list) and depth < MAX_DEPTH:
        items = value.items() if isinstance(value, dict) else (("item", v) for v in value[:3])
        for key, item in items:
            yield from _keys(item, f"{path}.{key}", depth + 1)
