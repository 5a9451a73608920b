"""Keeping each photo's search candidates, so that only the first search runs the backbone."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from safetensors.numpy import load, save

from ..io.files import digest
from ..io.identity import identity_of
from ..io.notes import open_private_database
from .search import Candidates

logger = logging.getLogger(__name__)

FORMAT = 6
_SET_UP = """
    CREATE TABLE IF NOT EXISTS photos (path BLOB PRIMARY KEY, identity TEXT, data BLOB, crc INT);
    CREATE INDEX IF NOT EXISTS by_identity ON photos (identity);
    PRAGMA secure_delete = ON;
"""
_FIND = "SELECT data, crc, path = ? AS same FROM photos WHERE identity = ? ORDER BY same DESC"
_STORE = "REPLACE INTO photos VALUES (?, ?, ?, ?)"


class RegionCache:
    """One database for each model, in the user's cache folder. It may be deleted at any time.

    If it is damaged it is rebuilt, and if it cannot be used the search goes on without it.
    """

    def __init__(self, model_identity: object) -> None:
        name = f"regions-{digest(FORMAT, model_identity)}.sqlite"
        self._file = user_cache_path("densecap_d2") / name
        self._database: sqlite3.Connection | None = None
        self._is_usable, self._was_rebuilt = True, False

    def get(self, path: Path, compute: Callable[[], Candidates | None]) -> Candidates | None:
        """The stored candidates of the photo, which are computed if it is new or has changed."""
        try:
            key = os.fsencode(path.absolute()), identity_of(path)
        except OSError:
            return compute()  # Which says why.
        if row := self._execute(_FIND, *key):
            data, crc, is_at_same_path = row
            if isinstance(data, bytes) and zlib.crc32(data) == crc:
                if not is_at_same_path:
                    self._execute(_STORE, *key, data, crc)
                return load(data)
            self._start_anew("a wrong checksum")
        if candidates := compute():
            data = save(candidates)
            self._execute(_STORE, *key, data, zlib.crc32(data))
        return candidates

    def close(self) -> None:
        """End the search, and erase the photos that are gone from the caches of all models."""
        self._disconnect()
        for file in self._file.parent.glob("regions-*.sqlite"):
            with suppress(OSError, sqlite3.Error):  # A search that needs this one says why.
                _erase_deleted_photos(file)

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _execute(self, query: str, *values: object) -> Any:
        """The first row, if there is one and the cache works."""
        if not self._is_usable:
            return None
        try:
            if not self._database:
                self._database = open_private_database(self._file)
                self._database.executescript(_SET_UP)
            return self._database.execute(query, values).fetchone()
        except (OSError, sqlite3.OperationalError) as error:  # Full, read-only or locked.
            logger.warning("Searching without the cache %s (%s).", self._file, error)
            self._is_usable = False
        except sqlite3.DatabaseError as error:
            self._start_anew(error)
        return None

    def _start_anew(self, cause: object) -> None:
        self._is_usable, self._was_rebuilt = not self._was_rebuilt, True
        remedy = "Rebuilding it" if self._is_usable else "Searching without it"
        logger.warning("The cache %s is damaged (%s). %s.", self._file, cause, remedy)
        self._disconnect()
        with suppress(OSError):
            self._file.unlink()


def _erase_deleted_photos(file: Path) -> None:
    if file.is_file():
        with closing(open_private_database(file)) as database:
            database.create_function("is_there", 1, os.path.exists)
            database.execute("PRAGMA secure_delete = ON")
            database.execute("DELETE FROM photos WHERE NOT is_there(path)")
