"""Writing output files without destroying a user's file of the same name.

A file is replaced only if this package wrote it and nobody has changed it since, or if the new file
has the same bytes. Any other non-empty file counts as the user's and is renamed first, for example
from labels.csv to labels.kept.csv. Outputs are recorded in the user's cache by name and hash, so
they are still recognised after their folder is moved or copied.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from .drafts import copy_permissions
from .files import digest, digest_of_file
from .identity import identity_or_none
from .notes import recall, remember

logger = logging.getLogger(__name__)

_NOT_OURS = "was not written by this command, or was changed since"


def publish(
    draft: Path, path: Path, source: object = None, reason_to_keep: str | None = None
) -> None:
    """Move a finished temporary file to `path`, and record it as this package's output.

    A user's file at `path` is first renamed to NAME.kept.EXT. Pass this function to `atomic_write`
    or `drafting` when the user chose the path.

    Args:
        source: Identifies the input that the file was made from, such as a model's path. An earlier
            output with a different `source` is renamed like a user's file.
        reason_to_keep: If given, any earlier output is renamed too, and the warning says this.
    """
    contents = digest_of_file(draft)
    reason = _NOT_OURS if _is_users(path, source) else reason_to_keep
    if reason and _has_contents(path) and digest_of_file(path) != contents:
        _keep(path, path, reason)
    draft.replace(path)
    remember(_subject(path, contents), digest(source))


def discard(path: Path) -> None:
    """Free `path`: delete an earlier output, or rename a user's file to NAME.kept.EXT."""
    if _is_users(path):
        _keep(path, path)
    elif path.is_file():
        path.unlink()


def discard_if_untouched(path: Path, source: object = None) -> None:
    """Delete the file if it is empty or an unchanged output of this `source`, or else leave it."""
    if is_untouched_output(path, source):
        path.unlink()


def is_untouched_output(path: Path, source: object = None) -> bool:
    """Tell whether this file is empty, or an unchanged output written with this `source`."""
    return path.is_file() and not _is_users(path, source)


def is_output(path: Path) -> bool:
    """Tell whether this package wrote a file of this name and contents. Repeating this is quick."""
    return recall(_subject(path, identity_or_none(path) or "")) is not None


def prepare_to_append(path: Path, first_line: bytes) -> None:
    """Rename the file at `path` to NAME.kept.EXT, unless it is empty or is the expected log.

    Args:
        first_line: A regular expression that matches the start of the log's first line.
    """
    if path.is_file():
        with path.open("rb") as file:
            line = file.readline(2**16)
        if line and not re.match(first_line, line):
            _keep(path, path)


@contextmanager
def superseding(file: Path) -> Iterator[None]:
    """Set an existing `file` aside as NAME.EXT.stale while the `with` block writes a new one.

    If the block fails, the old file keeps that name, so that it is not mistaken for a new result.
    If the block succeeds, the old file is deleted, or renamed to NAME.kept.EXT if it was the
    user's, and the new file is recorded as this package's output.
    """
    file = file.resolve()
    stale = file.with_name(f"{file.name}.stale")
    is_users = _is_users(file)
    # An empty file stays in place, since standard output may be redirected to it.
    if had_earlier := _has_contents(file):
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
    if had_earlier:
        copy_permissions(stale, file)
    if is_users and not (file.is_file() and digest_of_file(file) == digest_of_file(stale)):
        _keep(stale, file)
    elif had_earlier:
        stale.unlink(missing_ok=True)
    else:
        discard_if_untouched(stale)  # A failed run may have left a stale file.
    if file.is_file():
        _note_as_own(file)


def tagged(path: Path, tag: str) -> Path:
    """Return the path with `tag` before its extension, as in labels.TAG.csv."""
    stem = os.fsdecode(os.fsencode(path.stem)[:200])  # A name has at most 255 bytes.
    return path.with_name(f"{stem}.{tag}{path.suffix}")


def name_to_keep(path: Path) -> Path:
    """Return the first of NAME.kept.EXT, NAME.kept-2.EXT and so on that is free."""
    names = (tagged(path, f"kept-{number}" if number > 1 else "kept") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _keep(file: Path, path: Path, reason: str = _NOT_OURS) -> None:
    kept = file.rename(name_to_keep(path))
    logger.warning("%s %s. It is kept as %s.", path, reason, kept.name)


def _has_contents(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_users(path: Path, source: object = None) -> bool:
    if not _has_contents(path):
        return False
    return recall(_subject(path, digest_of_file(path))) != digest(source)


def _note_as_own(path: Path) -> None:
    remember(_subject(path, digest_of_file(path)), digest(None))


def _subject(path: Path, contents: str) -> tuple:
    return "written", path.resolve().name, contents
