"""Streaming the rows of a Parquet file, with the optional pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import DenseCapError, first_line
from ...io.jsonio import opened

_BATCH = 16  # Rows, each of which may hold a picture.


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() == ".parquet"


def rows(file: Path) -> Iterator[dict[str, Any]]:
    """Yield each row as plain values. Only a page of each column is in memory at a time."""
    with _open(file) as table:
        for group in range(table.num_row_groups):
            for batch in table.iter_batches(_BATCH, row_groups=[group], use_threads=False):
                yield from batch.to_pylist()


def key_paths(file: Path) -> list[str]:
    """Return the key paths of all columns and nested fields, such as "item.objects.bbox"."""
    with _open(file) as table:
        return [key for f in table.schema_arrow for key in _keys(f.type, f"item.{f.name}")]


def _keys(kind: Any, path: str) -> Iterator[str]:
    yield path
    for member in map(kind.field, range(kind.num_fields)):
        # Only list types have a `value_field`.
        name = "item" if hasattr(kind, "value_field") else member.name
        yield from _keys(member.type, f"{path}.{name}")


@contextmanager
def _open(file: Path) -> Iterator[Any]:
    try:
        from pyarrow import ArrowException
        from pyarrow.parquet import ParquetFile
    except ImportError as error:
        raise DenseCapError(f"{file} is Parquet. To read it, pip install pyarrow.") from error
    with opened(file, limit=None) as stream:
        try:
            yield ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        except (ArrowException, OSError, UnicodeError) as error:
            raise DenseCapError(
                f"{file} is not valid Parquet, or is cut short ({first_line(error)}). Download it "
                "again. In a clone of a dataset's repository, run `git lfs pull`."
            ) from error
