"""What a table from `predict --csv` says of the pictures in which a model found its boxes."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...errors import DenseCapError
from ...io.identity import identity_of
from ..formats import TABLE_SUFFIXES, Reading
from ..formats.table import read_box_rows

PICTURE_ID = "picture_id"  # The column. With this ending, no reader takes it for the captions.
CHANGED = "pictures that have changed since their boxes were predicted"

_IDENTITY = re.compile(r"[0-9a-f]{16}")  # A spreadsheet may have taken one for a number.
_HEADER_BYTES = 4096


def listed_identities(file: Path) -> dict[str, set[str]]:
    """Return the identities in the rows of each file name. Any other file of labels has none."""
    listed = defaultdict(set)
    if _is_own_table(file):
        for row in read_box_rows(file, Reading(lenient=True)):
            if _IDENTITY.fullmatch(identity := row.fields.get(PICTURE_ID, "")):
                listed[row.file_name].add(identity)
    return dict(listed)


def check_names(file: Path, pictures: Mapping[str, str | Path]) -> list[str]:
    """Refuse a table whose pictures have taken each other's names, as in renumbering.

    `pictures` has the file that each name leads to. Returns the names of those that have changed
    in another way, which may be only in their metadata.
    """
    listed, changed = listed_identities(file), []
    names = {identity: name for name, identities in listed.items() for identity in identities}
    for name, identities in listed.items():
        try:
            identity = identity_of(pictures[name])
        except (KeyError, OSError):  # It is for the picture's reader to say so.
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
