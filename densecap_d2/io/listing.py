"""Listing the pictures and videos in a folder, or those that match a glob."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import DenseCapError, system_message
from .pictures import SUFFIXES, is_metadata
from .video import VIDEO_SUFFIXES

MEDIA_SUFFIXES = SUFFIXES | VIDEO_SUFFIXES
_KINDS_NAMED = 6

OnError = Callable[[DenseCapError], None]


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

    def of_folder(self, folder: Path) -> Iterator[Path]:
        """Yield the folder's pictures and videos recursively, skipping hidden files and folders."""
        if (real := folder.resolve()) in self._listed:
            return
        self._listed.add(real)
        try:
            with os.scandir(folder) as entries:
                names = sorted(entry.name for entry in entries)
        except OSError as error:
            self._on_error(DenseCapError(system_message(error)))
            return
        for path in (folder / name for name in names if not _is_bookkeeping(name)):
            if path.name.startswith("."):
                self._left_out["hidden"] += 1
            elif not os.path.isdir(path):  # noqa: PTH112
                yield from self._if_media(path)
            elif real.is_relative_to(path.resolve()):
                self._left_out["links to a folder above"] += 1
            else:
                yield from self.of_folder(path)

    def of_glob(self, pattern: Path) -> Iterator[Path]:
        """Yield the pictures and videos that match the pattern, or are in a folder that matches."""
        # The last folder listed. Its contents sort right after it, and must not be yielded twice.
        listed = None
        names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
        for path in map(Path, sorted(set(names), key=lambda name: name.replace(os.sep, "\0"))):
            if listed and path.is_relative_to(listed):
                continue
            if path.is_dir():
                yield from self.of_folder(listed := path)
            elif not _is_bookkeeping(path.name):
                yield from self._if_media(path)

    def _if_media(self, file: Path) -> Iterator[Path]:
        if file.suffix.lower() in MEDIA_SUFFIXES:
            yield file
        else:
            self._left_out[file.suffix.lower() or "without an ending"] += 1


def _is_bookkeeping(name: str) -> bool:
    """Tell whether a name is macOS metadata or this package's cache. Those are skipped silently."""
    return is_metadata(name) or name.startswith((".DS_Store", ".densecap_d2"))
