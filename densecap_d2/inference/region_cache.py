"""Keeping each photo's search candidates, so that only the first search runs the backbone."""

import logging
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path
from safetensors.numpy import load, save

from ..files import digest
from .phrase_search import Candidates

logger = logging.getLogger(__name__)

FORMAT = 3


class RegionCache:
    """One database for each model, in the user's cache folder. It may be deleted at any time."""

    def __init__(self, model_identity: object) -> None:
        file = user_cache_path("densecap_d2") / f"regions-{digest(FORMAT, model_identity)}.sqlite"
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            self._database = _connect(str(file))
        except (OSError, sqlite3.Error) as error:
            logger.warning(
                "Searching without the cache %s (%s). Deleting it may help.", file, error
            )
            self._database = _connect("")

    def get(self, path: Path, compute: Callable[[], Candidates | None]) -> Candidates | None:
        """The stored candidates of the photo, which are computed if it is new or has changed."""
        stat = path.stat() if path.exists() else None
        key = (
            os.fsencode(path.absolute()),
            repr(stat and (stat.st_size, stat.st_mtime_ns, stat.st_ino)),
        )
        query = "SELECT data FROM photos WHERE path = ? AND stamp = ?"
        if row := self._database.execute(query, key).fetchone():
            return load(row[0])
        if candidates := compute():
            self._database.execute("REPLACE INTO photos VALUES (?, ?, ?)", (*key, save(candidates)))
        return candidates

    def close(self) -> None:
        self._database.close()


def _connect(name: str) -> sqlite3.Connection:
    database = sqlite3.connect(name, timeout=60, isolation_level=None)  # Each write is committed.
    database.execute(
        "CREATE TABLE IF NOT EXISTS photos (path BLOB PRIMARY KEY, stamp TEXT, data BLOB)"
    )
    return database
