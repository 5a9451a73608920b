"""Telling a picture that has moved from another picture that only has its name."""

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
    """Tell whether a path that leads nowhere may mean the file of its name in these folders.

    Cameras use names again, so 2023/IMG_1.jpg does not mean 2024/IMG_1.jpg. It may mean
    images/IMG_1.jpg or trips/2023/IMG_1.jpg.

    Args:
        name: A picture's path in a label file.
        folders: Those that lead to the file from the top of the dataset.
    """
    path = PurePosixPath(name)
    if "?" in name or UPLOAD_PREFIX.match(path.name):  # The folders are those of a tool's server.
        return True
    stated, actual = _telling(path.parent.parts), _telling(folders)
    if not stated and actual and path.parent.name and not re.match("/|[A-Za-z]:", name):
        return path.parent.name in folders  # As photos/1.jpg, which was beside 2024/.
    return stated.endswith(actual) or stated in actual


def _telling(folders: Iterable[str]) -> str:
    """Join the folders whose names say which pictures they hold, as in /2023//june/."""
    names = (folder.casefold() for folder in folders)
    return "".join(
        f"/{name}/" for name in names if not (_GENERIC.fullmatch(name) or split_in(name))
    )
