"""The one notion of which picture a file holds: its bytes, whatever its name, size or date."""

import os
from pathlib import Path

from .files import digest, digest_of_file
from .notes import recall, remember


def identity_of(file: str | os.PathLike) -> str:
    """Return a digest of the file's bytes. They are read again only if the file was touched."""
    stat = Path(file).stat()
    subject, revision = ("identity", stat.st_dev, stat.st_ino), digest(revision_of(stat))
    noted_revision, _, identity = (recall(subject) or "").partition(" ")
    if noted_revision != revision:
        identity = digest_of_file(Path(file))
        remember(subject, f"{revision} {identity}")
    return identity


def revision_of(stat: os.stat_result) -> tuple[int, ...]:
    """Return what changes whenever a file's identity may have, without reading the file.

    A program can restore the date after an edit, but not the time of the last change of status.
    """
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
