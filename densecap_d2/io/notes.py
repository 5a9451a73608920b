"""Short strings that persist between runs, in the user's cache folder.

A note may be lost at any time, so callers must behave safely when one is missing.
"""

from functools import cache, partial

from .cache import DiskCache, user_folder
from .files import digest

_FILE = "notes-2.sqlite"
_open = cache(partial(DiskCache, quiet=True))


def remember(subject: tuple, note: str) -> None:
    """Store a note under the key `subject`, replacing any earlier one. The key's repr is hashed."""
    _open(user_folder() / _FILE).put(digest(subject), note.encode())


def recall(subject: tuple) -> str | None:
    """Return the note that `remember` stored under the key `subject`, or None."""
    note = _open(user_folder() / _FILE).get(digest(subject))
    return None if note is None else note.decode()
