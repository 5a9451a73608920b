"""Keeping a caption from being taken for a formula by a spreadsheet."""

import re

# Apostrophes in front count too, or a caption that began with one could not be told apart.
_FORMULA = re.compile(r"'*[=+\-@]")
# As #NAME?, #DIV/0! and #N/A, in any language's capitals, and as LibreOffice's Err:509.
_ERROR = re.compile(r"#[^\sa-z#]{2,}[?!]|#N/?[ADV]|Err:\d{3}")


def escape_cell(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    """Undo `escape_cell`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def is_spreadsheet_error(text: str) -> bool:
    """Tell whether this is what a spreadsheet shows in place of a formula that failed."""
    return bool(_ERROR.fullmatch(text.strip()))
