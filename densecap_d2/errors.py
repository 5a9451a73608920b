"""The error that is a user's to mend, and the wording of messages."""

import errno
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")

# Control codes but tab and newline, the marks that reverse text, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_OUT_OF_MEMORY = re.compile("allocate memory|out of memory")
_FIXES = {
    errno.ENOSPC: "Free some space, or write elsewhere",
    errno.EDQUOT: "Free some space, or write elsewhere",
    errno.EFBIG: "Write to a disk that takes larger files",
    errno.EROFS: "Write elsewhere",
    errno.EACCES: "Check the permissions",
    errno.EPERM: "Check the permissions",
    errno.EIO: "Check the disk",
}


class DenseCapError(Exception):
    """Reports bad input or set-up. Its message names the file or option, cause and fix."""

    def __str__(self) -> str:
        """Return the message, without the traceback that PyTorch adds to a worker's error."""
        return super().__str__().rpartition(f"\n{__name__}.DenseCapError: ")[2].rstrip()


def choose(option: str, name: K, choices: Mapping[K, T]) -> T:
    """Look up the value `name` of an option, and list the choices if it is not among them."""
    if name not in choices:
        raise DenseCapError(f"{option} is {name!r}. Use one of {', '.join(map(repr, choices))}.")
    return choices[name]


def registered(option: str, name: str, registry: Iterable[tuple[str, T]]) -> T:
    """Look a name up in a registry, with a hint to import the module that registers it."""
    try:
        return choose(option, name, dict(iter(registry)))
    except DenseCapError as error:
        fix = "For a part of your own, import its module first, or pass --import MODULE."
        raise DenseCapError(f"{error} {fix}") from None


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, to quote in a message of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether memory ran out, which PyTorch reports as a plain RuntimeError."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def system_message(error: OSError, path: object = None) -> str:
    """Word an error of the operating system, with the file, the cause and the fix."""
    where = f"{name}: " if (name := path or error.filename) else ""
    fix = _FIXES.get(error.errno or 0, "Check the path")
    return f"{where}{error.strerror or first_line(error)}. {fix}."


def printable(text: str) -> str:
    """Spell out the control codes that could steer a terminal, as in \\x1b."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
