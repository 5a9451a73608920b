"""Reading the lines that earlier runs left in a file of `predict --jsonl`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....errors import DenseCapError
from .settings import Settings

FORMAT = 1
_START = b'{"file_name": '  # Every line begins so.
_LONGEST_LINE = 2**26  # In bytes. It keeps a huge unrelated file from being read into memory.

Line = dict[str, Any]


def read_lines(path: Path, settings: Settings) -> Iterator[tuple[bytes, Line]]:
    """Yield each line of the file, as its raw bytes and as a parsed dict.

    A blank line parses as {}. A last line that an interrupted run left incomplete is skipped. A
    line of other settings is an error, unless `settings` allows a mix.
    """
    with path.open("rb") as file:
        for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            line: Any = {}
            if text.strip():
                try:
                    line = json.loads(text)
                except (ValueError, RecursionError):
                    if _is_torn(text, is_first=number == 1):
                        return
                _check(path, number, line, settings)
            yield text, line


def _check(path: Path, number: int, line: Any, settings: Settings) -> None:
    is_ours = isinstance(line, dict) and "settings" in line and type(line.get("path")) is str
    if is_ours and line.get("format") != FORMAT:
        raise DenseCapError(
            f"{path} was begun with another version. Use that to go on with it, or name a new file."
        )
    if is_ours and line["settings"] != settings.current and not settings.may_mix:
        raise DenseCapError(
            f"{path} was begun with another model, other options or an earlier release's weights. "
            "To keep its lines and describe the rest as now, add --mix. Or name a new file."
        )
    if not (is_ours and ("error" in line or _holds_a_result(line))):
        raise DenseCapError(
            f"{path}, line {number}, is not a line of `predict --jsonl`. "
            "Name a new file or, if this one is damaged, delete that line."
        )


def _holds_a_result(line: Line) -> bool:
    regions = line.get("regions")
    return (
        type(line.get("frame", 0)) is int
        and type(regions) is list
        and all(map(_is_region, regions))
    )


def _is_region(region: Any) -> bool:
    match region:
        case {"bbox": [x, y, w, h], "caption": str(), "score": score, "caption_score": confidence}:
            return {type(value) for value in (x, y, w, h, score, confidence)} <= {int, float}
    return False


def _is_torn(text: bytes, is_first: bool) -> bool:
    """Tell whether `text` could be the file's last line, cut short by an interrupted run."""
    is_last = not text.endswith(b"\n") and len(text) < _LONGEST_LINE
    is_ours = not is_first or _START.startswith(text[: len(_START)])
    return is_last and is_ours and text.count(_START) <= 1
