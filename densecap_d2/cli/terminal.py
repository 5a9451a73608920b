"""Standard output, as every command sees it."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from ..errors import printable


class _Output:
    """A stream that passes no escape codes on, and whose errors say that they are its own."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._failing_once():
            self._stream.write(printable(text))
        return len(text)

    def flush(self) -> None:
        with self._failing_once():
            self._stream.flush()

    @contextmanager
    def _failing_once(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())  # Python flushes again on exit.
            raise OSError(error.errno, error.strerror, "standard output") from error


@contextmanager
def guarded_output() -> Iterator[None]:
    """File names and captions may be printed as they are, and a failure to print raises in here."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A caption or name may not fit the terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    output: Any = _Output(sys.stdout)
    with redirect_stdout(output):
        try:
            yield
        finally:
            output.flush()
