"""Keeping a caption from being taken for a formula by a spreadsheet."""

import re

# Apostrophes in front count too, or a caption that began with one could not be told apart.
_FORMULA = re.compile(r"'*[=+\-@]")


def escape_cell(text: str) -> str:
    """The text as a CSV file should hold it: after an apostrophe, if it starts like a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    """The text that `escape_cell` was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
