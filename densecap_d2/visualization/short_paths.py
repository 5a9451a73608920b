"""Shortening absolute paths, so that a page can be sent on without its author's folders."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")  # Labels that were made on Windows may name pictures so.
_PATH_START = re.compile(r"""(?<![^\s'"(])(?=/|[A-Za-z]:[\\/])""")


class ShortPaths:
    """Cuts off the folders above the one that holds a page's pictures. Relative paths stay."""

    def __init__(self, pictures: Iterable[str]) -> None:
        # Pictures under /home and under /mnt share no folder, so each top folder is cut by itself.
        by_top = defaultdict(set)
        for path in map(_with_slashes, pictures):
            if path.startswith("/") or _DRIVE.match(path):
                by_top[path.lstrip("/").split("/")[0]].add(posixpath.dirname(path))
        self._cuts = dict(map(_cut_for, by_top.values()))

    def name(self, path: str) -> str:
        """Shorten a text that begins with a path.

        A path outside the pictures' folders loses all of its folders that exist on this machine.
        """
        path = _with_slashes(path)
        known = [cut for folder, cut in self._cuts.items() if path.startswith(folder)]
        return path.removeprefix(known[0] if known else _existing_folders(path))

    def text(self, message: str) -> str:
        """Shorten every absolute path in a message."""
        first, *rest = _PATH_START.split(message)
        return first + "".join(map(self.name, rest))


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/") if _DRIVE.match(path) else path


def _cut_for(folders: set[str]) -> tuple[str, str]:
    """Return the deepest folder that holds all `folders`, and what to cut from the paths in it.

    Its name stays only if a picture lies directly in it, and it is not the user's home.
    """
    common = posixpath.commonpath(list(folders))
    keeps_name = common in folders and common != os.path.expanduser("~")  # noqa: PTH111
    return f"{common}/", posixpath.join(posixpath.dirname(common) if keeps_name else common, "")


def _existing_folders(text: str) -> str:
    """Return the longest start of `text` that is an existing folder's absolute path, or "".

    Only the file system can tell where a path with spaces in it ends.
    """
    starts = [text[: slash.end()] for slash in re.finditer("/", text) if slash.start()]
    found = (start for start in reversed(starts) if os.path.isdir(start))  # noqa: PTH112
    return next(found, "") if text.startswith("/") else ""
