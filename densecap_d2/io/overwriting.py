"""Writing to a name that a user chose, without losing what is there.

A file is replaced only if this package wrote it and nobody has changed it since, or if the new
file has the same bytes. Any other is renamed first, as labels.csv is to labels.kept.csv.
An output is known by its name and its bytes, so its folder may be moved or copied.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from .files import digest, digest_of_file
from .notes import recall, remember

logger = logging.getLogger(__name__)


def publish(draft: Path, path: Path, source: object = None) -> None:
    """Move a finished draft to `path`. Pass this to `atomic_write` for a user's output.

    With `source`, an earlier output is kept too if it was made from anything else.
    """
    contents = digest_of_file(draft)
    if _is_users(path, source) and digest_of_file(path) != contents:
        _keep(path, path)
    draft.replace(path)
    remember(_subject(path, contents), digest(source))


def discard(path: Path) -> None:
    """Delete an earlier output that must not pass for this run's, but keep a user's file."""
    if _is_users(path):
        _keep(path, path)
    elif path.is_file():
        path.unlink()


def discard_if_untouched(path: Path) -> None:
    """Delete an earlier output that is of no more use, and leave a user's file where it is."""
    if is_untouched_output(path):
        path.unlink()


def is_untouched_output(path: Path) -> bool:
    """Tell whether this is a file that this package wrote, and that nobody has changed."""
    return path.is_file() and not _is_users(path)


def prepare_to_append(path: Path, first_line: bytes) -> None:
    """Move a file out of a log's way, unless its first line matches the pattern of such a log."""
    if path.is_file():
        with path.open("rb") as file:
            line = file.readline(2**16)
        if line and not re.match(first_line, line):
            _keep(path, path)


@contextmanager
def superseding(file: Path) -> Iterator[None]:
    """Call an earlier output NAME.stale until this run has ended well, and then let it go."""
    file = file.resolve()
    stale = file.with_name(f"{file.name}.stale")
    is_users = _is_users(file)
    # An empty file may be where standard output goes.
    if had_earlier := file.is_file() and file.stat().st_size > 0:
        discard(stale)
        file.replace(stale)
        if not is_users:
            _note_as_own(stale)
    try:
        yield
    except BaseException:
        if had_earlier:
            logger.warning("The earlier %s is now %s.", file.name, stale)
        raise
    if is_users and not (file.is_file() and digest_of_file(file) == digest_of_file(stale)):
        _keep(stale, file)
    elif had_earlier:
        stale.unlink(missing_ok=True)
    else:
        discard_if_untouched(stale)  # It may also be left from a run that failed.
    if file.is_file():
        _note_as_own(file)


def tagged(path: Path, tag: str) -> Path:
    """Return the path with a word before its ending, so that the same programs open the file."""
    stem = os.fsdecode(os.fsencode(path.stem)[:200])  # A name has at most 255 bytes.
    return path.with_name(f"{stem}.{tag}{path.suffix}")


def name_to_keep(path: Path) -> Path:
    """Return the first of NAME.kept.EXT, NAME.kept-2.EXT and so on that is free."""
    names = (tagged(path, f"kept-{number}" if number > 1 else "kept") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _keep(file: Path, path: Path) -> None:
    kept = file.rename(name_to_keep(path))
    logger.warning(
        "%s was not written by this command, or was changed since. It is kept as %s.",
        *(path, kept.name),
    )


def _is_users(path: Path, source: object = None) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    return recall(_subject(path, digest_of_file(path))) != digest(source)


def _note_as_own(path: Path) -> None:
    remember(_subject(path, digest_of_file(path)), digest(None))


def _subject(path: Path, contents: str) -> tuple:
    return "written", path.resolve().name, contents
