"""Distinguishing a picture that was moved from a different picture with the same file name."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from .splits import split_in

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio adds one.

# Folders whose names do not say which pictures they hold, and the roots of paths.
_GENERIC = re.compile(
    r"(jpeg|jpg|raw)?[_-]?(images?|imgs?|photos?|pictures?|pics)|data(sets?)?|files|media"
    r"|vg_100k(_2)?|/|\.\.|[a-z]:"
)


def could_have_moved(name: str, folders: Sequence[str]) -> bool:
    """Tell whether a path from the labels may refer to a file of the same name in other folders.

    Cameras reuse file names, so 2023/IMG_1.jpg does not match 2024/IMG_1.jpg. It does match
    images/IMG_1.jpg and trips/2023/IMG_1.jpg.

    Args:
        name: A picture's path as a label file states it.
        folders: The names of the folders from the dataset's root down to the candidate file.
    """
    path = PurePosixPath(name)
    if "?" in name or UPLOAD_PREFIX.match(path.name):  # The folders are those of a tool's server.
        return True
    stated, actual = _telling(path.parent.parts), _telling(folders)
    if not stated and actual and path.parent.name and not re.match("/|[A-Za-z]:", name):
        return path.parent.name in folders  # For example, photos/1.jpg does not match 2024/1.jpg.
    return stated.endswith(actual) or stated in actual


def _telling(folders: Iterable[str]) -> str:
    """Join the folder names that are neither generic nor splits, as in "/2023//june/"."""
    names = (folder.casefold() for folder in folders)
    return "".join(
        f"/{name}/" for name in names if not (_GENERIC.fullmatch(name) or split_in(name))
    )
