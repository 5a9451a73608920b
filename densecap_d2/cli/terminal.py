"""Standard output and standard error, as every command sees them."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ..errors import printable

_BAR_MOVES = re.compile(r"\r|(\x1b\[A)+\Z")  # How a write of tqdm's may start.
_COLOURS = re.compile(r"\x1b\[[\d;]*m")  # The colour codes in libraries' logs.


class _Output:
    """A stream that passes no escape codes on, and whose errors say that they are its own."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream, self._name = stream, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        start = move.end() if (move := _BAR_MOVES.match(text)) else 0
        with self._failing_once():
            self._stream.write(text[:start] + printable(_COLOURS.sub("", text[start:])))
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
            raise OSError(error.errno, error.strerror, self._name) from error


@contextmanager
def guarded_output() -> Iterator[None]:
    """Spell out control codes in all that is printed, and raise inside if printing fails."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A caption or name may not fit the terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    output: Any = _Output(sys.stdout, "standard output")
    errors: Any = _Output(sys.stderr, "standard error")
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield
        finally:
            output.flush()
