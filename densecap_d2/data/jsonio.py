"""Streaming users' JSON files, zipped or not, within limits."""

import codecs
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import ijson

from ..errors import DenseCapError, first_line
from ..structures import ImageId

MAX_BYTES = 16 * 2**30  # Visual Genome's regions take 0.7 GB,
MAX_DEPTH = 64  # and are nested four deep.

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class _DepthGuard:
    """Passes a file on to the parser, whose memory would grow with the square of the nesting."""

    def __init__(self, file: Any, path: Path) -> None:
        self.file, self.path = file, path
        self.depth = 0
        self.unfinished = b""  # An open string's quote, and a backslash that ended the last chunk.

    def read(self, size: int) -> bytes:
        chunk = self.file.read(size) if size else b""
        text = (self.unfinished + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        pieces = text.translate(None, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        self.unfinished = b'"' * (len(pieces) % 2 == 0) + b"\\" * text.endswith(b"\\")
        steps = (1 if bracket in b"[{" else -1 for bracket in b"".join(pieces[::2]))
        depths = list(accumulate(steps, initial=self.depth))
        self.depth = depths[-1]
        if max(depths) > MAX_DEPTH:
            raise DenseCapError(
                f"{self.path} is nested more than {MAX_DEPTH} deep. Is it the right file?"
            )
        return chunk


def check_size(path: Path, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise DenseCapError(
            f"{path} holds {size / 2**30:.1f} GB, and the limit is {limit / 2**30:g} GB. "
            "Check that it is the right file, or split it."
        )


@contextmanager
def _open(path: Path) -> Iterator[_DepthGuard]:
    """The file's JSON as UTF-8. Whatever goes wrong in reading it becomes one message."""
    try:
        with ExitStack() as stack:
            file: IO[bytes]
            if path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                members = [m for m in archive.infolist() if m.filename.lower().endswith(".json")]
                if not members:
                    raise zipfile.BadZipFile("it holds no .json file")
                member = max(members, key=lambda m: m.file_size)
                check_size(path, member.file_size)
                file = stack.enter_context(archive.open(member))
            else:
                check_size(path, path.stat().st_size)
                file = stack.enter_context(path.open("rb"))
            encoding = json.detect_encoding(file.read(4))
            file.seek(0)
            recoded = file if encoding == "utf-8" else codecs.EncodedFile(file, "utf-8", encoding)
            yield _DepthGuard(recoded, path)
    except OSError as error:
        raise DenseCapError(f"{path}: {error.strerror or error}. Check the path.") from error
    except (ijson.JSONError, UnicodeError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        detail = error.args[0] if error.args else ""
        cause = first_line(
            ValueError(detail.decode("ascii", "ignore")) if isinstance(detail, bytes) else error
        )
        raise DenseCapError(
            f"{path} is not valid JSON, or is cut short ({cause}). "
            "Download it again, or save it again as JSON in UTF-8."
        ) from error


def is_list(path: Path) -> bool:
    with _open(path) as file:
        return next(ijson.basic_parse(file))[0] == "start_array"


def read_json(path: Path) -> Any:
    with _open(path) as file:
        (value,) = ijson.items(file, "", use_float=True)
        return value


def read_entries(path: Path, key: str = "") -> Iterator[tuple[int, Any]]:
    """The entries, numbered from 1, of the list that is the whole file or its member `key`."""
    if not key and not is_list(path):
        raise DenseCapError(f"{path} should hold a JSON list. Check that it is the right file.")
    with _open(path) as file:
        yield from enumerate(ijson.items(file, f"{key}.item".lstrip("."), use_float=True), 1)


@contextmanager
def expecting(path: Path, place: str, layout: str) -> Iterator[None]:
    """Turn a missing key or a value of the wrong kind into a message that says where it is."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise DenseCapError(f"{path}, {place}: {cause}. It should be {layout}.") from error


def first_of(entry: Mapping[str, Any], *keys: str) -> Any:
    """The value under the first of several spellings of a key."""
    for key in keys:
        if key in entry:
            return entry[key]
    raise KeyError(keys[0])


def to_number(value: Any) -> float:
    """A finite number, which may have been saved as a string."""
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{value!r:.40} is not a number")


def to_box(values: Any) -> tuple[float, float, float, float]:
    if not isinstance(values, list) or len(values) != 4:
        raise ValueError(f"{values!r:.40} is not a box of four numbers")
    x, y, width, height = map(to_number, values)
    return x, y, width, height


def to_text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{value!r:.40} is not a text")
    return "" if value is None else str(value)


def to_id(value: Any) -> ImageId:
    """An image id: a number wherever it can be one, so that 12, 12.0 and "12" are the same."""
    if isinstance(value, str) and (text := value.strip()):
        return int(text) if text.isascii() and text.isdigit() else text
    if isinstance(value, int | float) and value == int(value):
        return int(value)
    raise ValueError(f"{value!r:.40} is not an id")
