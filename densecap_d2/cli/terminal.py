"""Standard output and standard error, as every command sees them."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ..errors import printable

_BAR_MOVES = re.compile(r"\r|(\x1b\[A)+\Z")  # The cursor moves with which tqdm starts a write.
_COLOURS = re.compile(r"\x1b\[[\d;]*m")  # The colour codes in libraries' logs.


class _Output:
    """Wraps a stream, to drop colour codes and escape other control codes in the text.

    The cursor moves of progress bars pass unchanged. A failed write raises an `OSError` with `name`
    as its file name, and later output is discarded.
    """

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
    """Escape control codes in everything that the `with` block prints.

    Standard output is flushed at the end, so that a failed write raises here and not at exit.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack some letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    output: Any = _Output(sys.stdout, "standard output")
    errors: Any = _Output(sys.stderr, "standard error")
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield
        finally:
            output.flush()
