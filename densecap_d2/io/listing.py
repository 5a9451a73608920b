"""Listing the pictures and videos in a folder, or those that match a glob."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import DenseCapError, system_message
from .pictures import SUFFIXES, is_metadata
from .video import VIDEO_SUFFIXES

MEDIA_SUFFIXES = SUFFIXES | VIDEO_SUFFIXES
_MEDIA_ENDINGS = tuple(MEDIA_SUFFIXES)
_KINDS_NAMED = 6

OnError = Callable[[DenseCapError], None]


class Siblings(NamedTuple):
    """Files of one folder. Making a `Path` for each would take longer than listing them."""

    folder: Path
    names: list[str]
    real_folder: Path | None = None  # The folder as an absolute path without links, if known.

    @classmethod
    def of(cls, file: Path) -> "Siblings":
        return cls(file.parent, [file.name])


class LeftOut(Counter[str]):
    """Counts the entries that a listing skipped, by file extension or by reason ("hidden")."""

    def __str__(self) -> str:
        kinds = [f"{count} {kind}" for kind, count in self.most_common(_KINDS_NAMED)]
        more = " and others" * (len(self) > _KINDS_NAMED)
        return f"Left out, as hidden or no picture or video: {', '.join(kinds)}{more}."


class Listing:
    """Lists the pictures and videos of a folder or glob, in sorted order.

    Links to folders are followed, but no folder is listed twice.

    Args:
        on_error: Called with the error for each folder that cannot be read.
        left_out: Updated in place with the counts of skipped entries.
    """

    def __init__(self, on_error: OnError, left_out: LeftOut) -> None:
        self._on_error, self._left_out = on_error, left_out
        self._listed: set[Path] = set()

    def of_folder(self, folder: Path) -> Iterator[Siblings]:
        """Yield the folder's pictures and videos recursively, skipping hidden files and folders."""
        return self._of_folder(folder, folder.resolve())

    def _of_folder(self, folder: Path, real: Path) -> Iterator[Siblings]:
        if real in self._listed:
            return
        self._listed.add(real)
        try:
            with os.scandir(folder) as entries:
                by_name = {entry.name: entry for entry in entries}
        except OSError as error:
            self._on_error(DenseCapError(system_message(error)))
            return
        names: list[str] = []
        for name in sorted(by_name):
            if name.startswith("."):
                if not _is_bookkeeping(name):
                    self._left_out["hidden"] += 1
            elif not _is_folder(by_name[name]):
                if self._is_media(name):
                    names.append(name)
            elif real.is_relative_to(inner := _real_path(by_name[name], real)):
                self._left_out["links to a folder above"] += 1
            else:
                if names:
                    yield Siblings(folder, names, real)
                    names = []
                yield from self._of_folder(folder / name, inner)
        if names:
            yield Siblings(folder, names, real)

    def of_glob(self, pattern: Path) -> Iterator[Siblings]:
        """Yield the pictures and videos that match the pattern, or are in a folder that matches."""
        # The last folder listed. Its contents sort right after it, and must not be yielded twice.
        listed = None
        names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
        for path in map(Path, sorted(set(names), key=lambda name: name.replace(os.sep, "\0"))):
            if listed and path.is_relative_to(listed):
                continue
            if path.is_dir():
                yield from self.of_folder(listed := path)
            elif not _is_bookkeeping(path.name) and self._is_media(path.name):
                yield Siblings.of(path)

    def _is_media(self, name: str) -> bool:
        """Tell whether a file is named like a picture or video, and count it as left out if not."""
        if name.lower().endswith(_MEDIA_ENDINGS):
            return True
        self._left_out[Path(name).suffix.lower() or "without an ending"] += 1
        return False


def _is_folder(entry: os.DirEntry) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that loops, or leads where the user may not look.
        return False


def _real_path(entry: os.DirEntry, real_folder: Path) -> Path:
    path = real_folder / entry.name
    return path.resolve() if entry.is_symlink() else path


def _is_bookkeeping(name: str) -> bool:
    """Tell whether a name is macOS metadata or this package's cache. Those are skipped silently."""
    return is_metadata(name) or name.startswith((".DS_Store", ".densecap_d2"))
