"""Checking that a table from `predict --csv` still refers to the pictures it was made from.

Each row of such a table has its picture's identity, which is a hash of the file's bytes.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...errors import DenseCapError
from ...io.identity import identity_of
from ..formats import TABLE_SUFFIXES, Reading
from ..formats.table import read_box_rows

PICTURE_ID = "picture_id"  # The column of hashes. A name ending in _id is never read as a caption.
PREDICTED = "predicted"
CHANGED = "pictures that have changed since their boxes were predicted"

# Used to skip hashes that a spreadsheet has reformatted as numbers.
_IDENTITY = re.compile(r"[0-9a-f]{16}")
_HEADER_BYTES = 4096


def listed_identities(file: Path) -> dict[str, set[str]]:
    """Return the picture hashes that a table from `predict --csv` lists for each file name.

    Any other label file gives an empty dict.
    """
    listed = defaultdict(set)
    if _is_own_table(file):
        for row in read_box_rows(file, Reading(lenient=True)):
            if _IDENTITY.fullmatch(identity := row.fields.get(PICTURE_ID, "")):
                listed[row.file_name].add(identity)
    return dict(listed)


def check_names(file: Path, pictures: Mapping[str, str | Path]) -> list[str]:
    """Raise if a name in a table from `predict --csv` now belongs to another of its pictures.

    That happens when pictures are renumbered. Other kinds of label file are not checked.

    Args:
        file: The label file.
        pictures: Maps each file name in the table to the picture that was found for it.

    Returns:
        The names of the pictures whose bytes changed in some other way, if only in their metadata.
    """
    listed, changed = listed_identities(file), []
    names = {identity: name for name, identities in listed.items() for identity in identities}
    for name, identities in listed.items():
        try:
            identity = identity_of(pictures[name])
        except (KeyError, OSError):  # A missing or unreadable picture is reported elsewhere.
            continue
        if identity in identities:
            continue
        if identity in names:
            raise DenseCapError(
                f"{file} lists the picture that is now {pictures[name]} as {names[identity]}, so "
                "its rows would go to the wrong pictures. Give the pictures their old names back, "
                "or correct the column file_name."
            )
        changed.append(name)
    return changed


def _is_own_table(file: Path) -> bool:
    if file.suffix.lower() not in TABLE_SUFFIXES:
        return False
    with file.open("rb") as table:
        start = table.read(_HEADER_BYTES).replace(b"\0", b"")  # It may be saved in UTF-16.
    return PICTURE_ID.encode() in start and b"caption_score" in start
