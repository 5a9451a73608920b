"""Keeping each photo's search candidates, so that only the first search runs the backbone."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from safetensors.numpy import load, save

from ..files import digest
from .phrase_search import Candidates

logger = logging.getLogger(__name__)

FORMAT = 5
_TABLE = "CREATE TABLE IF NOT EXISTS photos (path BLOB PRIMARY KEY, stamp BLOB, data BLOB, crc INT)"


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
            stat = path.stat()
        except OSError:
            return compute()  # Which says why.
        key = os.fsencode(path.absolute()), repr((stat.st_size, stat.st_mtime_ns, stat.st_ino))
        if row := self._execute("SELECT data, crc FROM photos WHERE path = ? AND stamp = ?", *key):
            data, crc = row
            if isinstance(data, bytes) and zlib.crc32(data) == crc:
                return load(data)
            self._start_anew("a wrong checksum")
        if candidates := compute():
            data = save(candidates)
            self._execute("REPLACE INTO photos VALUES (?, ?, ?, ?)", *key, data, zlib.crc32(data))
        return candidates

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _execute(self, query: str, *values: object) -> Any:
        """The first row, if there is one and the cache works."""
        if not self._is_usable:
            return None
        try:
            if not self._database:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                # Without an isolation level, each write is committed.
                self._database = sqlite3.connect(self._file, timeout=60, isolation_level=None)
                self._database.execute(_TABLE)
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
        self.close()
        with suppress(OSError):
            self._file.unlink()
