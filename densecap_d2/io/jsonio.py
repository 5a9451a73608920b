"""Streaming users' JSON files, zipped or not, with limits on their size and nesting."""

import codecs
import io
import json
import math
import re
import reprlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any

import ijson

from ..errors import DenseCapError, first_line, system_message
from ..structures import ImageId

MAX_BYTES = 16 * 2**30  # Visual Genome's regions take 0.7 GB,
MAX_DEPTH = 64  # and are nested four deep.
MAX_NAME = 4096  # Characters in a picture's path.
_PEEK = 100_000  # How many parser events `key_paths` reads to detect a file's layout.

# The exceptions that parsing code raises on an entry with a missing key or a wrongly typed value.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*"?)|NaN|-?Infinity')


class _DepthGuard:
    """Wraps a file for ijson, and raises on deep nesting, which would exhaust the parser's memory.

    NaN and Infinity, which Python writes but ijson rejects, are replaced with null.
    """

    def __init__(self, file: Any, path: Path) -> None:
        self.file, self.path = file, path
        self.depth = 0
        # The bytes read so far of an unclosed string. ijson rescans them with each new chunk, so
        # `read` enlarges the chunks by this amount.
        self.in_string = 0
        self.unfinished = b""  # An open string's quote, and a backslash that ended the last chunk.

    def read(self, size: int) -> bytes:
        chunk = self._without_nan(self.file.read(size + self.in_string)) if size else b""
        text = (self.unfinished + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        pieces = text.translate(None, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        self.unfinished = b'"' * (len(pieces) % 2 == 0) + b"\\" * text.endswith(b"\\")
        self.in_string = self.in_string + len(chunk) if self.unfinished and b'"' not in chunk else 0
        steps = (1 if bracket in b"[{" else -1 for bracket in b"".join(pieces[::2]))
        depths = list(accumulate(steps, initial=self.depth))
        self.depth = depths[-1]
        if max(depths) > MAX_DEPTH:
            raise DenseCapError(
                f"{self.path} is nested more than {MAX_DEPTH} deep. Is it the right file?"
            )
        return chunk

    def _without_nan(self, chunk: bytes) -> bytes:
        for _ in "-Infinity":  # Read on, so that the chunk does not end inside NaN or -Infinity.
            if chunk[-1:].isalpha() or chunk.endswith(b"-"):
                chunk += self.file.read(1)
        if b"NaN" not in chunk and b"Infinity" not in chunk:
            return chunk
        text = _STRING_OR_NAN.sub(lambda found: found[1] or b"null", self.unfinished + chunk)
        return text[len(self.unfinished) :]


def check_size(path: Path, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise DenseCapError(
            f"{path} holds {size / 2**30:.1f} GB, and the limit is {limit / 2**30:g} GB. "
            "Check that it is the right file, or split it."
        )


@contextmanager
def opened(path: Path, limit: int | None = MAX_BYTES) -> Iterator[IO[bytes]]:
    """Open a file in binary mode. Raise DenseCapError if that fails or it exceeds `limit` bytes."""
    try:
        if limit:
            check_size(path, path.stat().st_size, limit)
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise DenseCapError(system_message(error, path)) from error


@contextmanager
def _open(path: Path) -> Iterator[_DepthGuard]:
    """Open a JSON file, zipped or not, as a UTF-8 stream. Read errors become DenseCapError."""
    start = b""
    try:
        with opened(path) as file, ExitStack() as stack:
            if path.suffix.lower() == ".zip":
                file = stack.enter_context(_zipped_json(path, file))
            start = file.read(64)
            file.seek(0)
            encoding = json.detect_encoding(start)
            recoded = file if encoding == "utf-8" else codecs.EncodedFile(file, "utf-8", encoding)
            yield _DepthGuard(recoded, path)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DenseCapError(
            f"{path} is a damaged zip archive ({first_line(error)}). Download it again."
        ) from error
    except (ijson.JSONError, UnicodeError) as error:
        raise DenseCapError(f"{path} {_why_not_json(error, start)}") from error


def _zipped_json(path: Path, file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [m for m in archive.infolist() if m.filename.lower().endswith(".json")]
    members = [m for m in members if not Path(m.filename).name.startswith("._")]
    if len(members) != 1 or members[0].flag_bits & 1:  # That bit marks encryption.
        raise DenseCapError(
            f"{path} is a zip archive, and not of one JSON file. Unzip it, and give the folder."
        )
    check_size(path, members[0].file_size)
    return archive.open(members[0])


def _why_not_json(error: Exception, start: bytes) -> str:
    detail = error.args[0] if error.args else ""
    cause = first_line(
        ValueError(detail.decode("ascii", "ignore")) if isinstance(detail, bytes) else error
    )
    if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
        return "holds XML or a web page, and not JSON. If it is CVAT's export, name it NAME.xml."
    if isinstance(error, UnicodeError) or "UTF8" in cause:
        return "is JSON with text that is not UTF-8. Save it again in UTF-8."
    if "premature EOF" in cause:
        return "is not valid JSON: it is empty or cut short. Export or download it again."
    if "trailing garbage" in cause:
        return "goes on after its JSON has ended, as JSON Lines do. Save it as one JSON value."
    return f"is not valid JSON ({cause}). Mend it, or export it again."


def key_paths(path: Path) -> Iterator[str]:
    """Yield each distinct key path near the start of a JSON file.

    The paths are in ijson's notation, where "item" stands for a list's element, as in
    "images.item.file_name".
    """
    seen = {""}
    with _open(path) as file:
        for key, _, _ in islice(ijson.parse(file, multiple_values=True, buf_size=4096), _PEEK):
            if key not in seen:
                seen.add(key)
                yield key


def is_list(path: Path) -> bool:
    with _open(path) as file:
        return next(ijson.basic_parse(file, multiple_values=True, buf_size=64))[0] == "start_array"


def read_json(path: Path) -> Any:
    with _open(path) as file:
        (value,) = ijson.items(file, "", use_float=True)
        return value


def read_entries(path: Path, key: str = "") -> Iterator[tuple[int, Any]]:
    """Stream a JSON list as (number, entry) pairs, numbered from 1.

    Args:
        key: The top-level key that holds the list. If it is empty, the file itself must be a list.
    """
    if not key and not is_list(path):
        raise DenseCapError(f"{path} should hold a JSON list. Check that it is the right file.")
    with _open(path) as file:
        yield from enumerate(ijson.items(file, f"{key}.item".lstrip("."), use_float=True), 1)


def read_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Stream a JSON list or a JSON Lines file as (number, entry) pairs, numbered from 1."""
    prefix = "item" if is_list(path) else ""
    with _open(path) as file:
        yield from enumerate(ijson.items(file, prefix, use_float=True, multiple_values=True), 1)


def text_lines(path: Path, limit: int = -1) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each non-blank line of a JSON file.

    A line of over `limit` characters comes in pieces, each numbered as a line. A byte that is not
    UTF-8 becomes a lone surrogate, so that it spoils only its own line.
    """
    with opened(path) as file:
        start = file.read(64)
        file.seek(0)
        with io.TextIOWrapper(file, json.detect_encoding(start), "surrogateescape") as text:
            try:
                lines = enumerate(iter(partial(text.readline, limit), ""), 1)
                yield from ((number, line) for number, line in lines if line.strip())
            except UnicodeError as error:
                raise DenseCapError(f"{path} {_why_not_json(error, start)}") from error


def parse_cell(cell: str) -> Any:
    """Parse the JSON in a cell of a table. A blank cell gives None."""
    try:
        return json.loads(cell or "null")
    except (ValueError, RecursionError):
        raise ValueError(f"{cell!r:.40} is not valid JSON") from None


@contextmanager
def expecting(path: Path, place: str, layout: str) -> Iterator[None]:
    """Turn a `MALFORMED` exception in the `with` block into a DenseCapError that locates it.

    Args:
        path: The file that is being read.
        place: The position in the file, such as "entry 3".
        layout: The expected form, which completes "It should be ...", such as "like {id, bbox}".
    """
    try:
        yield
    except MALFORMED as error:
        raise misfit(path, place, layout, error) from error


def misfit(path: Path, place: str, layout: str, error: Exception) -> DenseCapError:
    """Return the DenseCapError for a `MALFORMED` exception. See `expecting` for the arguments."""
    cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
    return DenseCapError(f"{path}, {place}: {cause}. It should be {layout}.")


def first_of(entry: Mapping[str, Any], *keys: str) -> Any:
    """Return the value of the first of `keys` that is present and not empty.

    If all that are present are empty, return the first one's value. If none is, raise KeyError.
    """
    if not (values := [entry[key] for key in keys if key in entry]):
        raise KeyError(keys[0])
    return next((value for value in values if value not in (None, "", [], {})), values[0])


def to_number(value: Any) -> float:
    """Convert a value to a finite number. It may have been saved as a string."""
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{value!r:.40} is not a number")


def to_box(values: Any) -> tuple[float, float, float, float]:
    if not isinstance(values, list) or len(values) != 4:
        raise ValueError(f"{reprlib.repr(values)} is not a box of four numbers")
    x, y, width, height = map(to_number, values)
    return x, y, width, height


def to_text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{value!r:.40} is not a text")
    return "" if value is None else str(value)


def to_name(value: Any) -> str:
    """Convert a value to a picture's name or path, with forward slashes."""
    name = to_text(value).strip().replace("\\", "/")
    if not 0 < len(name) <= MAX_NAME or "\0" in name:
        raise ValueError(f"{value!r:.40} is not a file name")
    return name


def to_size(width: Any, height: Any) -> tuple[int, int]:
    """Convert a picture's width and height to integers, which are 0 if they are not given."""
    across, down = (max(round(to_number(side or 0)), 0) for side in (width, height))
    if max(across, down) >= 2**31:
        raise ValueError(f"{across:.3g} x {down:.3g} is not a picture's size")
    return across, down


def to_id(value: Any) -> ImageId:
    """Convert a value to an image id, so that 12, 12.0 and "12" are the same."""
    if isinstance(value, str) and (text := value.strip()):
        return int(text) if text.isascii() and text.isdigit() else text
    if isinstance(value, int | float) and value == int(value):
        return int(value)
    raise ValueError(f"{value!r:.40} is not an id")
