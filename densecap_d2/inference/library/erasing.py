"""Erasing what is stored of photos that are gone, from the stores of all models."""

import os
import sqlite3
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from ...io.cache import user_folder
from .files import deleted_among, file_names_in, is_missing, seems_deleted
from .store import FORMAT, Store

_STORES = "library-*.sqlite"
_CACHES_OF_0_2 = "regions-*.sqlite"


def erase_deleted(
    store: Store, spared_sizes: Collection[int] = (), intact: Collection[Path] = ()
) -> None:
    """Erase the photos whose folders show that they were deleted.

    Args:
        store: where to erase them.
        spared_sizes: the sizes in bytes of files that wait to be indexed. A photo of such a size
            may only have moved, so it stays for now.
        intact: folders that are known to hold all of their indexed files.
    """
    for folder in store.folders():
        with suppress(OSError):
            if folder not in intact and store.names_in(folder) - file_names_in(folder):
                store.forget(deleted_among(store.files_in(folder)))
    store.erase_released(spared_sizes)


def erase_deleted_elsewhere(own: Path, spared_sizes: Collection[int] = ()) -> None:
    """Do the same in every store but the file `own`. One that cannot be used is passed over."""
    for file in set(user_folder().glob(_STORES)) - {own}:
        with suppress(OSError, sqlite3.Error), closing(Store(file)) as store:
            if store.format == FORMAT:
                erase_deleted(store, spared_sizes)
    for file in user_folder().glob(_CACHES_OF_0_2):
        with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as cache, cache:
            cache.execute("PRAGMA secure_delete = ON")
            rows = cache.execute("SELECT source FROM entries WHERE source NOT NULL").fetchall()
            gone = [row for row in rows if seems_deleted(Path(os.fsdecode(row[0])))]
            cache.executemany("DELETE FROM entries WHERE source = ?", gone)


def delete_other_stores(own: Path) -> None:
    for pattern in (_STORES, _CACHES_OF_0_2):
        for file in set(user_folder().glob(pattern)) - {own}:
            delete(file)


def erase_missing(store: Store) -> None:
    """Erase every photo whose file is missing, even if its folder is missing too."""
    for folder in store.folders():
        store.forget(file for file in store.files_in(folder) if is_missing(file.path))
    store.erase_released()


def delete(file: Path) -> None:
    """Delete an SQLite file, and the journal that a killed process may have left beside it."""
    file.with_name(f"{file.name}-journal").unlink(missing_ok=True)
    file.unlink(missing_ok=True)
