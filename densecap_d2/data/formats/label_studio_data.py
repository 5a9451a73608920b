"""Finding the pictures in a Label Studio task's data, and converting their URLs to file names."""

import re
from base64 import urlsafe_b64decode
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from ...io.jsonio import to_name
from ...io.pictures import SUFFIXES

_PICTURE_ADDRESS = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})(\?|$)", re.IGNORECASE)


def picture_keys(data: dict[str, Any]) -> list[str]:
    """Return the keys of a task's data that hold a picture's address or a list of addresses.

    Each project chooses its own keys, so any but "image" is recognised by its file extension.
    """
    keys = ["image"] if "image" in data else []
    for key, value in data.items():
        first = value[0] if isinstance(value, list) and value else value
        if key != "image" and isinstance(first, str) and _PICTURE_ADDRESS.search(first):
            keys.append(key)
    if not keys:
        raise KeyError("image")
    return keys


def file_name(address: Any) -> str:
    """Extract the path from the address of an upload, a local file, or cloud storage."""
    name = to_name(address)
    if not name.startswith(("/data/", "/tasks/")) and "://" not in name:
        return name
    url = urlsplit(name)
    query = {key: values[0] for key, values in parse_qs(url.query).items()}
    if "d" in query and "/local-files" in url.path:
        return to_name(query["d"])
    if stored := query.get("fileuri"):
        return file_name(stored if "://" in stored else urlsafe_b64decode(stored).decode())
    return to_name(unquote(url.path))
