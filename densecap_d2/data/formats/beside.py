"""Finding the picture and the split lists for formats with one label file per picture."""

from pathlib import Path, PurePosixPath

from ...io.files import read_text
from ..records import SPLITS
from .reading import Reading


def picture_named(file: Path, name: str, reading: Reading, *folders: str) -> str:
    """Return the name of the picture that belongs to the label file `file`.

    A picture and its label file are often renamed together, which leaves the old name inside the
    file. Another picture may have that name by now, so a picture with the label file's stem is
    preferred.

    Args:
        name: The picture's name as the label file states it. It is returned if no picture is found.
        folders: Other folders to look in, relative to the label file's own.
    """
    given = PurePosixPath(name)
    renamed = [file.stem + suffix for suffix in (given.suffix, ".jpg", ".png") if suffix]
    for candidate in dict.fromkeys([name, *renamed] if given.stem == file.stem else renamed):
        if any((file.parent / folder / candidate).is_file() for folder in ("", *folders)):
            if given.stem != file.stem:
                reason = "files that name another picture: the one with their own name is used"
                reading.report.add(reason, f"{file.name} names {name}")
            return candidate
    return name


def split_lists(folder: Path) -> list[Path]:
    """Return those of train.txt, val.txt and test.txt that a folder has."""
    return [file for split in SPLITS if (file := folder / f"{split}.txt").is_file()]


def listed_split(file: Path, lists: str, reading: Reading) -> str | None:
    """Return the split whose list (train.txt, val.txt or test.txt) has the file's stem, or None.

    `lists` is the folder of those lists, relative to the parent of the label file's folder.
    """
    return reading.once(_read_lists, file.parent.parent / lists).get(file.stem)


def _read_lists(folder: Path, reading: Reading) -> dict[str, str]:
    """Read each id's split. An id in several lists gets the first of train, val and test."""
    return {
        line.strip(): file.stem
        for file in reversed(split_lists(folder))
        for line in read_text(file).splitlines()
    }
