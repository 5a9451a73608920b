"""Identifying a picture by a hash of its file's bytes, regardless of its name or date."""

import os
import re
from pathlib import Path

from .files import digest, digest_of_file
from .notes import recall, remember

IDENTITY = re.compile(r"[0-9a-f]{16}")


def identity_of(file: str | os.PathLike) -> str:
    """Return the file's "identity", which is a hash of its bytes in 16 hex digits.

    The hash is cached on disk, and is recomputed when the file's size or timestamps change.
    """
    stat = Path(file).stat()
    subject, revision = ("identity", stat.st_dev, stat.st_ino), digest(revision_of(stat))
    noted_revision, _, identity = (recall(subject) or "").partition(" ")
    if noted_revision != revision:
        identity = digest_of_file(Path(file))
        remember(subject, f"{revision} {identity}")
    return identity


def identity_or_none(file: str | os.PathLike) -> str | None:
    """Return the file's identity, or None if the file cannot be read."""
    try:
        return identity_of(file)
    except (OSError, ValueError):
        return None


def revision_of(stat: os.stat_result) -> tuple[int, ...]:
    """Return a file's size, mtime and ctime, which show a change without reading the file.

    The ctime is included because a program can restore the mtime after an edit, but not the ctime.
    """
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
