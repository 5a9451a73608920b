"""Compare embedded vector stores at what a photo library asks of one.

Needs `pip install faiss-cpu usearch lancedb`. Each store is filled with random unit vectors, one
for each photo, and searched exhaustively, so that all give the same answers. The columns are:

add_ms     adding one photo so that it survives a kill
query_ms   opening the store and finding the 600 nearest photos
erase_ms   deleting one photo so that its bytes are in no file, which `erased` checks
shared     whether two handles that each add a photo both keep theirs, as two processes need
"""

import sqlite3
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import faiss
import lancedb
import numpy as np
import pyarrow as pa
import sqlite_vec
import usearch.index
from common import report

WIDTH, NEAREST = 768, 600


def as_bytes(vectors: np.ndarray) -> np.ndarray:
    return (127 * vectors).round().astype(np.int8)


class SqliteVec:
    def __init__(self, folder: Path) -> None:
        self.database = sqlite3.connect(folder / "store")
        self.database.enable_load_extension(True)
        sqlite_vec.load(self.database)
        self.database.executescript(
            "PRAGMA secure_delete = ON; CREATE VIRTUAL TABLE IF NOT EXISTS photos "
            f"USING vec0(vector int8[{WIDTH}] distance_metric=cosine, chunk_size=64)"
        )

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        with self.database:
            self.database.executemany(
                "INSERT INTO photos (rowid, vector) VALUES (?, vec_int8(?))",
                zip(ids.tolist(), map(bytes, as_bytes(vectors)), strict=True),
            )

    def nearest(self, vector: np.ndarray) -> list[int]:
        query = "SELECT rowid FROM photos WHERE vector MATCH vec_int8(?) AND k = ?"
        return [row[0] for row in self.database.execute(query, (bytes(as_bytes(vector)), NEAREST))]

    def erase(self, photo: int) -> None:
        with self.database:
            self.database.execute("DELETE FROM photos WHERE rowid = ?", (photo,))


class Faiss:
    def __init__(self, folder: Path) -> None:
        self.file = folder / "store"
        self.index: Any = (
            faiss.read_index(str(self.file))
            if self.file.exists()
            else faiss.index_factory(WIDTH, "IDMap,SQ8_direct_signed", faiss.METRIC_INNER_PRODUCT)
        )

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        self.index.add_with_ids(as_bytes(vectors).astype(np.float32), ids)
        faiss.write_index(self.index, str(self.file))

    def nearest(self, vector: np.ndarray) -> list[int]:
        return self.index.search(vector[None], NEAREST)[1][0].tolist()

    def erase(self, photo: int) -> None:
        self.index.remove_ids(np.array([photo]))
        faiss.write_index(self.index, str(self.file))


class USearch:
    def __init__(self, folder: Path) -> None:
        self.file = folder / "store"
        # An exhaustive search does not use the graph, so the cheapest one will do.
        self.index = usearch.index.Index(ndim=WIDTH, dtype="i8", connectivity=2, expansion_add=2)
        if self.file.exists():
            self.index.load(self.file)

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        self.index.add(ids, as_bytes(vectors), threads=1)
        self.index.save(self.file)

    def nearest(self, vector: np.ndarray) -> list[int]:
        return self.index.search(as_bytes(vector), NEAREST, exact=True, threads=1).keys.tolist()

    def erase(self, photo: int) -> None:
        self.index.remove(photo, compact=True, threads=1)
        self.index.save(self.file)


class LanceDB:
    def __init__(self, folder: Path) -> None:
        schema = pa.schema({"id": pa.int64(), "vector": pa.list_(pa.float16(), WIDTH)})
        self.table = lancedb.connect(folder).create_table("photos", schema=schema, exist_ok=True)

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        column = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float16).ravel(), WIDTH)
        self.table.add(pa.table({"id": ids, "vector": column}))

    def nearest(self, vector: np.ndarray) -> list[int]:
        search = self.table.search(vector).distance_type("dot").select(["id", "_distance"])
        return search.limit(NEAREST).to_arrow()["id"].to_pylist()

    def erase(self, photo: int) -> None:
        self.table.delete(f"id = {photo}")
        self.table.optimize(cleanup_older_than=timedelta(0))


def cpu_ms(work: Callable[[int], object]) -> float:
    """Return the median CPU time of `work(0)` to `work(4)`."""
    times = []
    for turn in range(5):
        start = time.process_time()
        work(turn)
        times.append(1000 * (time.process_time() - start))
    return round(float(np.median(times)), 1)


def measure(kind: Any, folder: Path, count: int) -> dict[str, Any]:
    vectors = np.random.default_rng(0).standard_normal((count + 7, WIDTH), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    ids, store = np.arange(len(vectors)), kind(folder)

    def is_on_disk(photo: int) -> bool:
        signed = as_bytes(vectors[photo])
        forms = map(bytes, (signed, signed.view(np.uint8) ^ 128, vectors[photo].astype(np.float16)))
        files = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
        return any(form[:64] in file for form in forms for file in files)

    store.add(ids[:count], vectors[:count])
    results: dict[str, Any] = {
        "add_ms": cpu_ms(lambda i: store.add(ids[[count + i]], vectors[[count + i]])),
        "query_ms": cpu_ms(lambda i: kind(folder).nearest(vectors[i])),
    }
    assert is_on_disk(0) and is_on_disk(5)
    results["erase_ms"] = cpu_ms(store.erase)
    results["erased"] = not any(map(is_on_disk, range(5)))
    for handle, photo in ((kind(folder), ids[-1]), (kind(folder), ids[-2])):
        handle.add(ids[[photo]], vectors[[photo]])
    results["shared"] = all(kind(folder).nearest(vectors[i])[0] == i for i in ids[-2:])
    return results


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    results = {"photos": args.photos}
    for kind in (SqliteVec, Faiss, USearch, LanceDB):
        with tempfile.TemporaryDirectory() as folder:
            results[kind.__name__] = measure(kind, Path(folder), args.photos)
    report(results, args.json)
