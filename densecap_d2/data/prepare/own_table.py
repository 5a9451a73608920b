"""Finding the pictures whose boxes a model found, in a table from `predict --csv`."""

import re
from pathlib import Path

from ..formats import Reading
from ..formats.captions import plain
from ..formats.table import PICTURE_ID, PREDICTED, read_box_rows

_YES = re.compile(r"1([.,]0*)?|true", re.IGNORECASE)  # A spreadsheet may reformat the 1.


def predicted_names(table: Path) -> set[str]:
    """Return the names of the pictures that have a predicted row in the table."""
    rows = read_box_rows(table, Reading(lenient=True))
    return {row.file_name for row in rows if _is_predicted(row.fields)}


def _is_predicted(fields: dict[str, str]) -> bool:
    cells = {plain(column): cell for column, cell in fields.items()}
    if PREDICTED in cells:
        return bool(_YES.fullmatch(cells[PREDICTED]))
    # The tables of version 0.2 lack that column, and have a hash in the predicted rows only.
    return plain("caption_score") in cells and bool(cells.get(plain(PICTURE_ID)))
