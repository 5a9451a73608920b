"""One model's indexed photos, in an SQLite file whose vectors sqlite-vec keeps and searches.

Each write is one transaction, so processes may share the file, and a kill loses only the photo in
hand. Deleted rows are overwritten with zeros, and their space goes back to the disk.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import sqlite_vec
from safetensors.numpy import load, save

from ...everyday.retriever.shortlist import Sketch
from ..search import Candidates
from .files import File, Home, is_missing

# Raise this when the tables change, or when the same weights and config give other stored values.
FORMAT = 2

_WAIT = 60  # The seconds to wait for another process's transaction.
_ERASED_AT_ONCE = 64  # A transaction needs as much free space as the photos that it erases.
_MOST_NEAREST = 4096  # The most vectors that one query of sqlite-vec returns.

# A photo is known by a number made from the hash of its bytes, so copies share one entry. Whenever
# a file stops pointing to a photo, the photo is listed in `released`. It is erased only later, by
# `erase_released`, since it may yet turn up under another name. Its vector goes by its small `id`,
# because sqlite-vec's filter loses rows whose numbers differ by more than 32 bits.
_TABLES = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS photos (
        id INTEGER PRIMARY KEY, photo INT UNIQUE, checksum INT, candidates BLOB
    );
    CREATE TABLE IF NOT EXISTS files (
        folder BLOB, name BLOB, size INT, revision INT, drive INT, inode INT, photo INT,
        PRIMARY KEY (folder, name)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS files_by_photo ON files (photo);
    CREATE TABLE IF NOT EXISTS names (
        name INT, photo INT, thousandths INT, PRIMARY KEY (name, photo)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS names_by_photo ON names (photo);
    CREATE TABLE IF NOT EXISTS released (photo INT, size INT);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_ID_OF_PHOTO = "(SELECT rowid FROM photos WHERE photo = ?)"
_ADD_FILE = "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?)"


class DamagedEntry(Exception):
    """Reports that one photo's candidates do not match their checksum."""


class Store:
    """Reads and writes the file, which is created on first use. Faults raise `sqlite3.Error`.

    One thread may use it. It is the `Sketches` from which a shortlist is drawn.
    """

    def __init__(self, file: Path) -> None:
        self.file = file

    def close(self) -> None:
        """Close the file. A later call opens it again."""
        if database := vars(self).pop("_database", None):
            database.close()

    @property
    def format(self) -> int:
        return self._column("PRAGMA user_version")[0]

    # The photos.

    def has(self, photo: int) -> bool:
        return bool(self._column("SELECT 1 FROM photos WHERE photo = ?", photo))

    def get(self, photo: int) -> Candidates | None:
        """Return a photo's candidates, or None if it is not stored."""
        query = "SELECT candidates, checksum FROM photos WHERE photo = ?"
        for packed, checksum in self._rows(query, photo):
            if not isinstance(packed, bytes) or zlib.crc32(packed) != checksum:
                raise DamagedEntry("a wrong checksum")
            return _unpack(packed)
        return None

    def put(self, photo: int, file: File, candidates: Candidates, sketch: Sketch | None) -> None:
        """Store a photo, in place of any earlier entry for it, and record that `file` holds it."""
        packed = _pack(candidates)
        with self.transaction():
            self._erase(photo)
            query = "INSERT INTO photos (photo, checksum, candidates) VALUES (?, ?, ?)"
            self._rows(query, photo, zlib.crc32(packed), packed)
            if sketch:
                self._put_sketch(photo, sketch)
            self.link(photo, file)

    def erase_released(self, spared_sizes: Collection[int] = ()) -> None:
        """Erase the photos that no file holds any more, but for those of these sizes in bytes."""
        rows = self._rows("SELECT rowid, photo, size FROM released")
        rows = [row for row in rows if row[2] not in spared_sizes]
        for start in range(0, len(rows), _ERASED_AT_ONCE):
            with self.transaction():
                for row, photo, _ in rows[start : start + _ERASED_AT_ONCE]:
                    if not self._column("SELECT 1 FROM files WHERE photo = ? LIMIT 1", photo):
                        self._erase(photo)
                    self._rows("DELETE FROM released WHERE rowid = ? AND photo = ?", row, photo)
        if rows:
            self._rewrite_files()

    # The files that hold them.

    def folders(self) -> list[Path]:
        return [Path(os.fsdecode(f)) for f in self._column("SELECT DISTINCT folder FROM files")]

    def photos_in(self, folder: Path) -> dict[int, int]:
        """Return the photo in each of a folder's indexed files, by the file's revision."""
        query = "SELECT revision, photo FROM files WHERE folder = ?"
        return dict(self._rows(query, os.fsencode(folder)))

    def names_in(self, folder: Path) -> set[str]:
        query = "SELECT name FROM files WHERE folder = ?"
        return set(map(os.fsdecode, self._column(query, os.fsencode(folder))))

    def files_in(self, folder: Path) -> list[File]:
        return self._files("folder = ?", os.fsencode(folder))

    def link(self, photo: int, file: File) -> None:
        """Record that `file` holds a stored photo, and forget the files that it was moved from."""
        with self.transaction():
            copies = self._files("photo = ? AND drive = ?", photo, file.home.drive)
            self.forget([file, *(copy for copy in copies if is_missing(copy.path))])
            row = *_key_of(file), file.size, file.revision, *file.home, photo
            self._rows(_ADD_FILE, *row)

    def forget(self, files: Iterable[File]) -> None:
        """Delete the records of these files. Their photos stay until `erase_released`."""
        if keys := [_key_of(file) for file in files]:
            named = "FROM files WHERE folder = ? AND name = ?"
            with self.transaction():
                self._database.executemany(f"INSERT INTO released SELECT photo, size {named}", keys)
                self._database.executemany(f"DELETE {named}", keys)

    # Their sketches.

    def with_name(self, name: int) -> dict[int, float]:
        return dict(self._rows("SELECT photo, thousandths / 1e3 FROM names WHERE name = ?", name))

    def nearest(self, vector: np.ndarray, count: int, among: Collection[int]) -> dict[int, float]:
        query = """
            SELECT (SELECT photo FROM photos WHERE rowid = sketches.rowid), 1 - distance
            FROM sketches WHERE vector MATCH vec_int8(?) AND k = ? AND rowid IN (
                SELECT rowid FROM photos WHERE photo IN (SELECT value FROM json_each(?))
            )
        """
        cosines: dict[int, float] = {}
        for start in range(0, min(count, len(among)), _MOST_NEAREST):
            rest = json.dumps([photo for photo in among if photo not in cosines])
            limit = min(count - start, _MOST_NEAREST)
            cosines.update(self._rows(query, _quantise(vector), limit, rest))
        return cosines

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make all the writes in the `with` block or none. An inner block joins the outer one."""
        if self._database.in_transaction:
            yield
            return
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def _put_sketch(self, photo: int, sketch: Sketch) -> None:
        # Room for a whole chunk of vectors is taken at once, so chunks are small.
        self._rows(
            "CREATE VIRTUAL TABLE IF NOT EXISTS sketches USING "
            f"vec0(vector int8[{len(sketch.vector)}] distance_metric=cosine, chunk_size=64)"
        )
        query = f"INSERT INTO sketches (rowid, vector) VALUES ({_ID_OF_PHOTO}, vec_int8(?))"
        self._rows(query, photo, _quantise(sketch.vector))
        rows = [(name, photo, round(1000 * value)) for name, value in sketch.names.items()]
        self._database.executemany("INSERT INTO names VALUES (?, ?, ?)", rows)

    def _erase(self, photo: int) -> None:
        if not self.has(photo):
            return
        if self._column("SELECT 1 FROM sqlite_master WHERE name = 'sketches'"):
            self._rows(f"DELETE FROM sketches WHERE rowid = {_ID_OF_PHOTO}", photo)
        self._rows("DELETE FROM photos WHERE photo = ?", photo)
        self._rows("DELETE FROM names WHERE photo = ?", photo)

    def _rewrite_files(self) -> None:
        """Write the table anew, since a row that SQLite has moved can leave a copy behind."""
        with self.transaction():
            rows = self._rows("SELECT * FROM files")
            self._rows("DELETE FROM files")
            self._database.executemany(_ADD_FILE, rows)

    def _files(self, condition: str, *values: object) -> list[File]:
        query = f"SELECT folder, name, size, revision, drive, inode FROM files WHERE {condition}"
        return [
            File(Path(os.fsdecode(folder)), os.fsdecode(name), size, revision, Home(*home))
            for folder, name, size, revision, *home in self._rows(query, *values)
        ]

    def _rows(self, query: str, *values: object) -> list[tuple]:
        return self._database.execute(query, values).fetchall()

    def _column(self, query: str, *values: object) -> list:
        return [value for (value,) in self._rows(query, *values)]

    @cached_property
    def _database(self) -> sqlite3.Connection:
        if not self.file.exists():
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.touch(0o600)  # It tells what the photos show, so only the user may read it.
        database = sqlite3.connect(self.file, _WAIT, isolation_level=None)
        try:
            database.enable_load_extension(True)
            sqlite_vec.load(database)
            database.execute("PRAGMA secure_delete = ON")
            if database.execute("PRAGMA user_version").fetchall() == [(0,)]:
                database.executescript(_TABLES)
        except sqlite3.Error:
            database.close()
            raise
        return database


def _key_of(file: File) -> tuple[bytes, bytes]:
    return os.fsencode(file.folder), os.fsencode(file.name)


def _quantise(vector: np.ndarray) -> bytes:
    """Return a vector's direction as one signed byte for each dimension."""
    return (127 * vector / max(np.abs(vector).max(), 1e-9)).round().astype(np.int8).tobytes()


def _pack(candidates: Candidates) -> bytes:
    """Serialise the arrays without loss. Integers shrink to 16 bits if they fit."""

    def narrowed(array: np.ndarray) -> np.ndarray:
        fits = array.dtype.kind == "i" and array.itemsize > 2 and (abs(array) < 2**15).all()
        return array.astype(np.int16 if fits else array.dtype, order="C")

    return save({f"{name} {array.dtype}": narrowed(array) for name, array in candidates.items()})


def _unpack(packed: bytes) -> Candidates:
    arrays = ((key.split(), array) for key, array in load(packed).items())
    return {name: array.astype(dtype, copy=False) for (name, dtype), array in arrays}
