"""Bringing a file of `predict --jsonl` up to date with pictures that were moved or changed.

A line stores its picture's place, which is the absolute path, under "path". It stores the picture's
identity, which is a hash of the file's bytes, under "picture".
"""

import json
import logging
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote

from ....errors import DenseCapError
from ....io.drafts import copy_permissions
from ....io.files import as_text, atomic_write
from ....io.identity import identity_or_none
from ....io.overwriting import name_to_keep
from ...result import image_id_of
from ...sources import read_file
from .lines import Line, read_lines
from .settings import Settings

logger = logging.getLogger(__name__)


def place_of(file: str | Path) -> str:
    """Return the file's absolute path, as it is stored under "path" in its lines."""
    return as_text(os.path.abspath(file))  # noqa: PTH100


def names_of(file: str | Path) -> Line:
    """Return the `file_name` and the `image_id` of a file's lines."""
    name = as_text(str(file))
    return {"file_name": name, "image_id": image_id_of(name)}


def identity_at(place: str) -> str | None:
    """Return the content hash of the file at a line's "path", or None if it cannot be read."""
    return identity_or_none(_file_at(place))


class Update:
    """Rewrites the file, so that each line describes the picture that is at its path now.

    If a picture is among the inputs under a new name, its lines get that name. If it was replaced
    or edited, its lines are moved to NAME.kept.jsonl. If it was deleted, its lines stay. An error
    line is dropped once its file is gone, or is an input that can be read.
    """

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._written_at = path.stat().st_mtime_ns
        self._described = set[str]()  # The paths that have an up-to-date result.
        self._failed = set[str]()  # The paths whose error lines are to be kept.
        # Maps a picture's identity to its recorded paths that no longer hold that picture.
        self._displaced: dict[str, deque[str]] = defaultdict(deque)
        # Maps a picture's identity and old path to the input that it is now.
        self._moved: dict[tuple[str, str], Path] = {}
        self._has_come_along = False  # Whether the file was moved or copied with its pictures.

    def apply(self, files: Iterable[Path]) -> None:
        """Rewrite the file if any line needs it. `files` are this run's inputs."""
        is_current = self._survey()
        for file in files if self._displaced or self._failed else ():
            place = place_of(file)
            if place in self._failed and _is_readable(file):
                self._failed.remove(place)
                is_current = False
            if self._displaced and place not in self._described:
                identity = identity_at(place) or ""
                if old_places := self._displaced.get(identity):
                    self._moved[identity, old_places.popleft()] = file
        if self._moved or self._has_come_along or not is_current:
            self._rewrite()

    def _lines(self) -> Iterator[tuple[bytes, Line]]:
        """Yield the lines as `read_lines` does, with "path" corrected if the folder has moved.

        A copied folder counts as moved. Any correction sets `_has_come_along`.
        """
        for text, line in read_lines(self._path, self._settings):
            if ("picture" in line or "error" in line) and (place := self._new_place(line)):
                line["path"], self._has_come_along = place, True
            yield text, line

    def _new_place(self, line: Line) -> str | None:
        """Return the line's new absolute path, if its working folder was moved or copied."""
        name, old = str(line.get("file_name")), line["path"]
        if (new := place_of(name)) == old or not old.endswith(os.sep + name):
            return None
        if not (own := self._path.resolve()).is_relative_to(Path.cwd()):
            return None
        original = _file_at(old.removesuffix(name)) / own.relative_to(Path.cwd())
        is_moved = not os.path.lexists(_file_at(old)) and os.path.lexists(_file_at(new))
        return new if is_moved or os.path.lexists(original) else None

    def _survey(self) -> bool:
        """Compare each line with the file at its path, and tell whether all lines are up to date.

        This fills in `_described`, `_failed` and `_displaced`.
        """
        is_current, length = True, 0
        for text, line in self._lines():
            length += len(text) * text.endswith(b"\n")
            if not line:
                continue
            place, now = line["path"], identity_at(line["path"])
            if "error" in line:
                if os.path.lexists(_file_at(place)):
                    self._failed.add(place)
                else:
                    is_current = False
                continue
            if now and self._describes(line, now):
                self._described.add(place)
            elif (then := line.get("picture")) and place not in self._displaced[then]:
                self._displaced[then].append(place)
            is_current &= now is None or now == line.get("picture")
        return is_current and length == self._path.stat().st_size

    def _describes(self, line: Line, identity: str) -> bool:
        if "picture" in line:
            return line["picture"] == identity
        # Version 0.1 recorded no identity. Its line holds if the file was not touched since.
        return _file_at(line["path"]).stat().st_ctime_ns <= self._written_at

    def _rewrite(self) -> None:
        kept, outdated = name_to_keep(self._path), 0
        with atomic_write(self._path) as current, ExitStack() as stack:
            for text, line in self._lines():
                if not line or ("error" in line and line["path"] not in self._failed):
                    continue
                if revised := self._revised(line):
                    current.write(json.dumps(revised).encode() + b"\n")
                    continue
                if not outdated:
                    aside = stack.enter_context(atomic_write(kept))
                aside.write(text.rstrip() + b"\n")
                outdated += 1
        if self._moved:
            logger.info("%d pictures have moved, and their lines have too.", len(self._moved))
        if outdated:
            copy_permissions(self._path, kept)
            logger.warning(
                "%d lines of %s were of pictures that have changed since. They are kept in %s.",
                *(outdated, self._path, kept.name),
            )

    def _revised(self, line: Line) -> Line | None:
        """Return the updated line, or None if its path now holds a different picture."""
        if file := self._moved.get((line.get("picture", ""), line["path"])):
            return line | names_of(file) | {"path": place_of(file)}
        if "error" in line or (now := identity_at(line["path"])) is None:
            return line
        return line | {"picture": now} if self._describes(line, now) else None


def _file_at(place: str) -> Path:
    """Turn a stored path back into a real one, by decoding the %XX escapes that `as_text` adds.

    A path that exists as it is written is not decoded.
    """
    return Path(place if os.path.lexists(place) else unquote(place, errors="surrogateescape"))


def _is_readable(file: Path) -> bool:
    try:
        return all(read_file(file))
    except DenseCapError:
        return False
