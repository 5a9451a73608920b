"""Decoding text files, writing files atomically, hashing, and locating a dataset's cache."""

import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ..errors import DenseCapError
from .cache import user_folder
from .drafts import copy_permissions, create_draft, is_draft

# A function that moves a finished temporary file (the "draft") to its final path.
Publish = Callable[[Path, Path], None]


class _Written(io.FileIO):
    """Remembers a failed write, which a library may hide or report as something else."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise

    def fileno(self) -> int:
        # Given a file descriptor, Pillow and NumPy would bypass `write`.
        raise io.UnsupportedOperation


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Re-raise any OSError from the `with` block with `path` as its file name."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def drafting(path: Path, publish: Publish = os.replace) -> Iterator[Path]:
    """Yield a temporary path to write to, and move that file to `path` if the block succeeds.

    Missing parent folders are created, and the temporary file is deleted on an error. The new file
    gets the permissions of the one that it replaces. If `path` is a pipe, a device or itself such a
    temporary file, `path` itself is yielded.

    Args:
        publish: Called as `publish(temporary, path)` to do the move. Pass `overwriting.publish` to
            avoid overwriting a user's file.
    """
    if is_draft(path) or (path.exists() and not path.is_file()):
        yield path
        return
    target = path.resolve()
    with naming(path):
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        draft = create_draft(target)
    try:
        yield draft
        with naming(path):
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            copy_permissions(target, draft)
            publish(draft, target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def atomic_write(path: Path, publish: Publish = os.replace) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces `path` only if the `with` block succeeds.

    Missing parent folders are created. `publish(temporary, path)` does the final move.
    """
    with drafting(path, publish) as draft, _writing(draft, path) as file:
        yield file


@contextmanager
def _writing(file: Path, name: Path) -> Iterator[IO[bytes]]:
    with naming(name):
        raw = _Written(file, "w")
    try:
        with io.BufferedWriter(raw) as buffered:
            yield buffered
    finally:
        if raw.failure:
            with naming(name):
                raise raw.failure


def as_text(name: str) -> str:
    """Make a file name valid UTF-8, by percent-encoding each undecodable byte, as in %E9."""
    return re.sub(r"[\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def read_text(file: Path) -> str:
    """Read a user's text file, in whichever encoding an editor or spreadsheet saved it."""
    return decode(file.read_bytes(), file)[0]


def decode(data: bytes, file: Path) -> tuple[str, str]:
    """Return the text in a file's bytes, and the name of its encoding."""
    from bs4 import UnicodeDammit  # Most runs never need it.

    if not data:  # It would warn of that.
        return "", "utf-8"
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = found.unicode_markup or ""
    if "\0" in text or (text and found.contains_replacement_characters):
        raise DenseCapError(f"{file} is not text in a known encoding. Save it in UTF-8.")
    return text, found.original_encoding or "utf-8"


def write_json(path: Path, value: Any, publish: Publish = os.replace) -> None:
    with atomic_write(path, publish) as file:
        file.write(json.dumps(value).encode() + b"\n")


def digest(*values: object) -> str:
    """Return a short hash of the values, which is the same in every process."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def digest_of_file(path: Path) -> str:
    """Return a short hash of the file's contents."""
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            hashed.update(chunk)
    return hashed.hexdigest()[:16]


def is_writable(folder: Path) -> bool:
    # Root may write anywhere, but a folder without write bits is not meant to be written to.
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)


def cache_folder(dataset: Path) -> Path:
    """Return the folder for files derived from a dataset, without creating it.

    It is `dataset`/.densecap_d2, or a folder in the user's cache if `dataset` is read-only.
    """
    if is_writable(dataset):
        return dataset / ".densecap_d2"
    return user_folder() / f"{dataset.name}-{digest(str(dataset.resolve()))}"


def check_not_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise if an output is a folder, is given twice, or is the same file as an input.

    None is skipped in both arguments.
    """

    # The device and inode are the same through links and on case-insensitive file systems.
    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if os.path.isfile(path) else None  # noqa: PTH113

    places, existing = set(), {}
    for path in filter(None, outputs):
        if path.is_dir():
            raise DenseCapError(f"{path} is a folder. Name a file to write.")
        if path.resolve() in places and not path.is_char_device():
            raise DenseCapError(f"{path} is named for two outputs. Give each a file of its own.")
        places.add(path.resolve())
        if key := identity(path.resolve()):
            existing[key] = path
    for read in filter(None, inputs if existing else ()):
        if lost := existing.get(identity(read)):
            raise DenseCapError(f"{lost} is an input, and would be overwritten. Write elsewhere.")
