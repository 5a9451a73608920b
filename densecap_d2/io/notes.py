"""Short notes that outlast a run, in one database in the user's cache folder.

A note may be lost at any time, so its absence must always lead to the safe choice.
"""

import os
import sqlite3
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from .files import digest

FORMAT = 1


def remember(subject: tuple, note: str) -> None:
    """Store a note about the subject, in place of any earlier one."""
    _execute("REPLACE INTO notes VALUES (?, ?)", digest(subject), note)


def recall(subject: tuple) -> str | None:
    """Return the note about the subject, if there is one."""
    row = _execute("SELECT note FROM notes WHERE subject = ?", digest(subject))
    return row and row[0]


def open_private_database(file: Path) -> sqlite3.Connection:
    """Open or create a database that only this user can read. Each write is committed."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(0o600)
    file.chmod(0o600)
    return sqlite3.connect(file, timeout=60, isolation_level=None, check_same_thread=False)


def _execute(query: str, *values: str) -> Any:
    file = user_cache_path("densecap_d2") / f"notes-{FORMAT}.sqlite"
    try:
        return _connect(file, os.getpid(), threading.get_ident()).execute(query, values).fetchone()
    except (OSError, sqlite3.OperationalError):  # The disk is full or read-only.
        return None
    except sqlite3.DatabaseError:  # The file is damaged.
        _connect.cache_clear()
        with suppress(OSError):
            file.unlink()
        return None


@lru_cache(maxsize=16)
def _connect(file: Path, process: int, thread: int) -> sqlite3.Connection:
    """Return the connection of one thread, since none may be shared or survive a fork."""
    database = open_private_database(file)
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE IF NOT EXISTS notes (subject TEXT PRIMARY KEY, note TEXT)")
    return database
