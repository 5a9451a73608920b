"""Creating the record for an entry's picture, and extracting the picture if it is embedded."""

from base64 import b64decode
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import Any

from ...errors import DenseCapError, system_message
from ...io.files import atomic_write
from ...io.jsonio import first_of, to_name, to_size
from ..records import Record
from .reading import Reading

_NAME_KEYS = ("file_name", "filename", "image_path", "image")
_MAX_FILE_NAME = 200  # Bytes. File systems allow 255.


def record_of(entry: Mapping[str, Any], reading: Reading, default: str | None = None) -> Record:
    """Return a record, without regions yet, for the picture of an entry.

    The entry names its picture, or has Hugging Face's `image: {bytes, path}`. Embedded bytes are
    written to a file in `reading.unpack_to`, if that is set. `default` is the file name to use if
    the entry has none.
    """
    size = to_size(entry.get("width"), entry.get("height"))
    image = entry.get("image")
    data = image.get("bytes") if isinstance(image, dict) else None
    names = {**entry, "image": image.get("path")} if isinstance(image, dict) else entry
    if not any(map(names.get, _NAME_KEYS)) and (default or data):
        names = {"image": default or f"{_digest(_bytes(data))}.jpg"}
    name = to_name(first_of(names, *_NAME_KEYS))
    if not data or reading.unpack_to is None:
        return Record(name, *size)
    return Record(_unpack(_bytes(data), name, reading.unpack_to), *size, unpacked=True)


def shared_record_of(entry: Mapping[str, Any], reading: Reading) -> Record:
    """Return a record without regions for an entry's picture, extracting each picture only once.

    Entries that embed the same bytes all get the file name of the first such entry.
    """
    image = entry.get("image")
    if not isinstance(image, dict) or not image.get("bytes"):
        return record_of(entry, reading)
    if (key := _digest(_bytes(image["bytes"]))) not in reading.held_pictures:
        reading.held_pictures[key] = record_of(entry, reading)
    return replace(reading.held_pictures[key], regions=[])


def _bytes(data: Any) -> bytes:
    return data if isinstance(data, bytes) else b64decode(data, validate=True)


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]


def _unpack(data: bytes, name: str, folder: Path) -> str:
    """Write a picture below `folder` unless it is there, and return its path relative to that."""
    name = PurePosixPath(name).name.lstrip(".")
    if not 0 < len(name.encode()) <= _MAX_FILE_NAME:
        name = _digest(data)
    if not PurePosixPath(name).suffix:
        name += ".jpg"
    try:
        if (folder / name).exists():
            if (folder / name).read_bytes() == data:
                return name
            name = f"{_digest(data)}/{name}"  # Another picture has the plain name.
        if not (file := folder / name).exists() or file.read_bytes() != data:
            with atomic_write(file) as stream:
                stream.write(data)
    except OSError as error:
        raise DenseCapError(f"The pictures cannot be unpacked. {system_message(error)}") from error
    return name
