"""The error that is a user's to mend."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class DenseCapError(Exception):
    """Bad input or set-up. The message names the file or option, the cause and the fix."""


def choose(option: str, name: str, choices: Mapping[str, T]) -> T:
    """Look up the value `name` of an option, and list the choices if it is not among them."""
    if name not in choices:
        raise DenseCapError(f"{option} is {name!r}. Use one of {', '.join(map(repr, choices))}.")
    return choices[name]


def registered(option: str, name: str, registry: Iterable[tuple[str, T]]) -> T:
    """`choose` for a registry, whose entries may be in a module that has not been imported."""
    try:
        return choose(option, name, dict(iter(registry)))
    except DenseCapError as error:
        fix = "For a part of your own, import its module first, or pass --import MODULE."
        raise DenseCapError(f"{error} {fix}") from None


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in a message of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
