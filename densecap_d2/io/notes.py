"""Short notes that outlast a run, kept in the user's cache folder.

A note may be lost at any time, so its absence must always lead to the safe choice.
"""

from functools import cache, partial

from .cache import DiskCache, user_folder
from .files import digest

_FILE = "notes-2.sqlite"
_open = cache(partial(DiskCache, quiet=True))


def remember(subject: tuple, note: str) -> None:
    """Store a note about the subject, in place of any earlier one."""
    _open(user_folder() / _FILE).put(digest(subject), note.encode())


def recall(subject: tuple) -> str | None:
    """Return the note about the subject, if there is one."""
    note = _open(user_folder() / _FILE).get(digest(subject))
    return None if note is None else note.decode()
