"""The file of `predict --jsonl`: a line for each picture, from which a later run goes on."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from ..errors import DenseCapError
from ..files import as_text, atomic_write, naming
from .disk_set import DiskSet
from .job import Failure, Outcome
from .result import image_id_of
from .sources import Picture, read_file

FORMAT = 1
_START = b'{"file_name": '  # Of every line.
_LONGEST_LINE = 2**26  # Bytes. It stops the reading of some other, huge file.
_OF_THE_PICTURE = ("file_name", "image_id", "frame")


class Journal:
    def __init__(self, path: Path, settings: str) -> None:
        """`settings` stands for the model and its options. Lines with others are not added to."""
        self._path, self._settings = path, settings
        self._done, self._failed = DiskSet(), DiskSet()
        self._file: IO[str] = sys.stdout

    @contextmanager
    def open(self, files: Iterable[Path]) -> Iterator["Journal"]:
        """Take up what earlier runs left, to go on with `files`. "-" is standard output."""
        if str(self._path) == "-":
            yield self
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._alone():
            if self._path.is_file():
                self._resume(files)
            self._file = self._path.open("a", encoding="utf-8", newline="\n")
            try:
                yield self
            finally:
                with naming(self._path):
                    self._file.close()

    def has(self, file: Path) -> bool:
        """Whether the picture is described. Of a video, ask `lacks` for each frame."""
        return _key(_place(file)) in self._done

    def lacks(self, picture: Picture) -> bool:
        return _key(_place(picture.file_name or ""), picture.frame) not in self._done

    def add(self, outcome: Outcome) -> None:
        """Write its line, unless an earlier run has."""
        file = outcome.file_name or ""
        name, place = as_text(file), _place(file)
        line: dict[str, Any] = {"file_name": name, "image_id": image_id_of(name)}
        if isinstance(outcome, Failure):
            if place in self._failed:
                return
            line["error"] = as_text(str(outcome.error))
        else:
            if _key(place, outcome.frame) in self._done:
                return
            if outcome.frame is not None:
                line["frame"] = outcome.frame
            line["regions"] = [
                {key: value for key, value in entry.items() if key not in _OF_THE_PICTURE}
                for entry in outcome.to_dicts()
            ]
        line |= {"path": place, "settings": self._settings, "format": FORMAT}
        with naming(self._path):
            print(json.dumps(line), file=self._file, flush=True)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if self._path.exists() and not self._path.is_file():  # A pipe or a device.
            yield
            return
        real = self._path.resolve()
        try:
            lock = FileLock(real.with_name(f".{real.name}.lock")).acquire(timeout=0)
        except Timeout as error:
            raise DenseCapError(
                f"Another run is writing {self._path}. Wait for it, or stop it."
            ) from error
        with lock:
            yield

    def _resume(self, files: Iterable[Path]) -> None:
        """Drop a line that a kill tore, and the failures of those `files` that can now be read."""
        whole = 0
        for text, line in self._lines():
            whole += len(text)
            if "error" in line:
                self._failed.add(line["path"])
            elif line:
                self._done.add(_key(line["path"], line.get("frame")))
        if whole < self._path.stat().st_size:
            os.truncate(self._path, whole)

        failures = len(self._failed)
        for file in files if failures else ():
            if _place(file) in self._failed and _is_readable(file):
                self._failed.remove(_place(file))
        if len(self._failed) < failures:
            with atomic_write(self._path) as rewritten:
                for text, line in self._lines():
                    if "error" not in line or line["path"] in self._failed:
                        rewritten.write(text)

    def _lines(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        """The finished lines, as they stand and as read. A blank one reads as {}."""
        with self._path.open("rb") as file:
            for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
                line: Any = {}
                if text.strip():
                    try:
                        line = json.loads(text)
                    except (ValueError, RecursionError):
                        if _is_torn(text, is_first=number == 1):
                            return
                    self._check(number, line)
                if text.endswith(b"\n"):
                    yield text, line

    def _check(self, number: int, line: Any) -> None:
        if not (isinstance(line, dict) and "settings" in line and type(line.get("path")) is str):
            raise DenseCapError(
                f"{self._path}, line {number}, is not a line of `predict --jsonl`. "
                "Name a new file or, if this one is damaged, delete that line."
            )
        if (line["settings"], line.get("format")) != (self._settings, FORMAT):
            raise DenseCapError(
                f"{self._path} was begun with another model, other options or another version. "
                "Use the same to go on with it, or name a new file."
            )


def _place(file: str | Path) -> str:
    return as_text(os.path.abspath(file))  # noqa: PTH100


def _key(place: str, frame: int | None = None) -> str:
    return f"{frame} {place}"


def _is_torn(text: bytes, is_first: bool) -> bool:
    """Whether this can be the beginning of one line of ours, at the end of the file."""
    is_last = not text.endswith(b"\n") and len(text) < _LONGEST_LINE
    is_ours = not is_first or _START.startswith(text[: len(_START)])
    return is_last and is_ours and text.count(_START) <= 1


def _is_readable(file: Path) -> bool:
    try:
        return all(read_file(file))
    except DenseCapError:
        return False
