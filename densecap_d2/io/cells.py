"""Escaping captions in CSV files, so that spreadsheets do not run them as formulas."""

import re

# Leading apostrophes match too, so that the caption '=1 survives escaping and unescaping.
_FORMULA = re.compile(r"'*[=+\-@]")
# Matches error values such as #NAME?, #DIV/0! and #N/A in any language, and LibreOffice's Err:509.
_ERROR = re.compile(r"#[^\sa-z#]{2,}[?!]|#N/?[ADV]|Err:\d{3}")


def escape_cell(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    """Undo `escape_cell`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def is_spreadsheet_error(text: str) -> bool:
    """Tell whether the text is a spreadsheet's error value, such as #NAME?."""
    return bool(_ERROR.fullmatch(text.strip()))
