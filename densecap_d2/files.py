"""Reading text, writing files whole, and finding a place for what is derived from a dataset."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes
from platformdirs import user_cache_path

from .errors import DenseCapError


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is complete."""
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_text(file: Path) -> str:
    """A user's text file, as editors and spreadsheets save one."""
    encodings = ["utf_8", "utf_16", "cp1252"]
    if (
        text := from_bytes(file.read_bytes(), 5, cp_isolation=encodings, threshold=1).best()
    ) is None:
        raise DenseCapError(f"{file} is not text in a known encoding. Save it in UTF-8.")
    return str(text)


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value).encode() + b"\n")


def digest(*values: object) -> str:
    """A short name for the values, the same in every process."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def is_writable(folder: Path) -> bool:
    # Root may write anywhere, but a folder without write bits is not meant to be written to.
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)


def cache_folder(dataset: Path) -> Path:
    """A hidden folder in the dataset's folder or, if that is read-only, in the user's cache."""
    if is_writable(dataset):
        return dataset / ".densecap_d2"
    return user_cache_path("densecap_d2") / f"{dataset.name}-{digest(str(dataset.resolve()))}"


def check_not_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    def identity(path: Path | None) -> object:  # Sees through links, and case where it is ignored.
        return (path.stat().st_dev, path.stat().st_ino) if path and path.is_file() else None

    read = set(map(identity, inputs)) - {None}
    for path in outputs:
        if identity(path) in read:
            raise DenseCapError(f"{path} is an input, and would be overwritten. Write elsewhere.")
        if path and path.is_dir():
            raise DenseCapError(f"{path} is a folder. Name a file to write.")
