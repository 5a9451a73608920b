"""The package's disk cache, for data that can be recomputed or is safe to lose.

The library `diskcache` is about as fast, but does not fit. It unpickles what its file marks as a
pickle, though runs may share a cache's folder. It also returns a truncated value without an error,
and raises on a damaged file.
"""

import logging
import os
import sqlite3
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ..errors import first_line

logger = logging.getLogger(__name__)

_SET_UP = """
    PRAGMA synchronous = OFF;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB, checksum INT);
"""


def user_folder() -> Path:
    """Return this package's folder in the user's cache."""
    return user_cache_path("densecap_d2")


class DiskCache:
    """Keeps bytes by key in one SQLite file, which threads and processes may share.

    The file may be deleted at any time. A damaged one is rebuilt, and one that cannot be used is
    skipped, so a fault costs only time. In the user's cache folder, only the user can read it.
    """

    def __init__(self, file: Path, quiet: bool = False) -> None:
        """Set up a cache in `file`. Unless `quiet` is set, each kind of fault is logged once."""
        self.file, self._quiet = file, quiet
        self._connections: dict[tuple[int, int], sqlite3.Connection] = {}
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple:
        return DiskCache, (self.file, self._quiet)  # A copy opens connections of its own.

    def get(self, key: str) -> bytes | None:
        """Return the bytes stored under `key`, or None if they are missing or damaged."""
        row = self._execute("SELECT value, checksum FROM entries WHERE key = ?", key)
        if row is None:
            return None
        value, checksum = row
        if not isinstance(value, bytes) or zlib.crc32(value) != checksum:
            self._warn("is damaged (%s), and is rebuilt.", "a wrong checksum")
            return None
        return value

    def put(self, key: str, value: bytes) -> None:
        """Store `value` under `key`."""
        row = key, value, zlib.crc32(value)
        self._execute("REPLACE INTO entries (key, value, checksum) VALUES (?, ?, ?)", *row)

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _execute(self, query: str, *values: object) -> Any:
        """Return the query's first row, or None if it has none or the cache fails."""
        try:
            return self._connection().execute(query, values).fetchone()
        except (OSError, sqlite3.Error) as error:
            self._connections.clear()  # The next query opens the file anew, in case it was deleted.
            # SQLite raises this exact class for a corrupt file, and subclasses for other faults.
            if type(error) is sqlite3.DatabaseError:
                self._warn("is damaged (%s), and is rebuilt.", error)
                with suppress(OSError):
                    self.file.unlink()
            else:
                cause = getattr(error, "strerror", None) or first_line(error)
                self._warn("cannot be used (%s), so the work is slower. Check its folder.", cause)
        return None

    def _connection(self) -> sqlite3.Connection:
        """Return this thread's connection. Connections are not safe across threads or forks."""
        user = os.getpid(), threading.get_ident()
        if (database := self._connections.get(user)) is None:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            if self.file.parent == user_folder() and not self.file.is_dir():
                self.file.touch(0o600)
                self.file.chmod(0o600)
            database = sqlite3.connect(self.file, 60, isolation_level=None, check_same_thread=False)
            database.executescript(_SET_UP)
            self._connections[user] = database
        return database

    def _warn(self, fault: str, cause: object) -> None:
        if not self._quiet and fault not in self._warned:
            self._warned.add(fault)
            logger.warning(f"The cache %s {fault}", self.file, cause)
