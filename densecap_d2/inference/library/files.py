"""Telling whether a photo's file is unchanged, is deleted, or is only out of reach."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

from ...io.identity import revision_of


class Home(NamedTuple):
    """Identifies a folder regardless of its path. Mounting a drive on the path changes this."""

    drive: int
    inode: int

    @classmethod
    def of(cls, folder: Path) -> "Home":
        stat = folder.stat()
        # Two drives can have the same device number in turn, so the file system's id counts too.
        return cls(_as_number(stat.st_dev, os.statvfs(folder).f_fsid), _as_number(stat.st_ino))


class File(NamedTuple):
    """A photo's file, as it was when it was indexed."""

    folder: Path  # An absolute path without links.
    name: str
    size: int
    revision: int
    home: Home

    @classmethod
    def at(cls, path: Path) -> "File":
        folder, stat = path.parent.resolve(), path.stat()
        revision = revision_number(path.name, stat)
        return cls(folder, path.name, stat.st_size, revision, Home.of(folder))

    @property
    def path(self) -> Path:
        return self.folder / self.name


def revision_number(name: str, stat: os.stat_result) -> int:
    """Return a number that changes whenever a file does, and differs from its neighbours'."""
    return hash((zlib.crc32(name.encode(errors="surrogatepass")), revision_of(stat)))


def deleted_among(files: list[File]) -> list[File]:
    """Return those of one folder's indexed files that the folder shows to be deleted.

    A missing file may be on a drive that is not mounted, which leaves an empty mount point or
    another drive in its place. So the folder must be the very one that held the file. Since drives
    are renumbered, it is also enough that it still holds another file that was indexed there.
    """
    try:
        homes = {Home.of(files[0].folder)}
    except OSError:
        return []
    missing = []
    for file in files:
        try:
            if file.path.stat().st_size == file.size:
                homes.add(file.home)
        except FileNotFoundError:
            missing.append(file)
        except OSError:
            continue
    return [
        file
        for file in missing
        if file.home in homes and (not file.path.is_symlink() or seems_deleted(file.path))
    ]


def seems_deleted(path: Path) -> bool:
    """Tell whether a file is missing from a folder that holds others, and so is no mount point.

    This is for files whose `Home` was not recorded. A link is followed to its target.
    """
    try:
        return is_missing(path) and any(Path(os.path.realpath(path)).parent.iterdir())
    except OSError:
        return False


def is_missing(path: Path) -> bool:
    """Tell whether nothing is at the path. A file that may not be looked at is not missing."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def file_names_in(folder: Path) -> set[str]:
    """Return the names of the files in a folder, including links that lead to a file."""
    with os.scandir(folder) as entries:
        return {entry.name for entry in entries if entry.is_file()}


def _as_number(*values: int) -> int:
    """Fold integers of any size into one that SQLite holds, the same way in every process."""
    return hash(values)
