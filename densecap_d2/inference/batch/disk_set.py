"""Holding the names of millions of files without the memory for them."""

import os
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...errors import DenseCapError


class DiskSet:
    """Names in the order of their adding. Past 2 MB, SQLite moves them to a temporary file.

    Of names with the same `key`, the first is kept.
    """

    def __init__(self, key: Callable[[str], str] = str) -> None:
        self._key = key
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE names (key BLOB UNIQUE, name BLOB)")
        weakref.finalize(self, self._database.close)

    def add(self, name: str) -> None:
        row = os.fsencode(self._key(name)), os.fsencode(name)
        try:
            self._database.execute("INSERT OR IGNORE INTO names VALUES (?, ?)", row)
        except sqlite3.OperationalError as error:
            raise DenseCapError(
                f"The list of pictures does not fit in the temporary folder ({error}). "
                "Free some space, or set TMPDIR to another folder."
            ) from error

    def remove(self, name: str) -> None:
        self._database.execute("DELETE FROM names WHERE key = ?", [os.fsencode(self._key(name))])

    def __contains__(self, name: str) -> bool:
        query, key = "SELECT 1 FROM names WHERE key = ?", os.fsencode(self._key(name))
        return bool(self._database.execute(query, [key]).fetchone())

    def __iter__(self) -> Iterator[str]:
        for (name,) in self._database.execute("SELECT name FROM names ORDER BY rowid"):
            yield os.fsdecode(name)

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM names").fetchone()[0]


class Files:
    """Paths in order, each place once."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._names = DiskSet(key=os.path.abspath)
        for path in paths:
            self._names.add(str(path))

    def __iter__(self) -> Iterator[Path]:
        return map(Path, self._names)

    def __len__(self) -> int:
        return len(self._names)
