"""Reading a CSV file of regions, as spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ..errors import DenseCapError
from ..files import read_text
from .cells import unescape_cell
from .jsonio import check_size, expecting, to_id, to_number
from .records import Record
from .report import Report

MAX_BYTES = 2 * 2**30
COLUMNS = ("file_name", "x", "y", "width", "height", "caption")
_HEADER_WITHIN = 20  # Lines, to allow for a title.
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")

Rows = list[tuple[int, list[str]]]  # A line number, and the cells of COLUMNS.


def read_table(files: tuple[Path, ...], report: Report) -> Iterator[Record]:
    (file,) = files
    rows, delimiter = _read_rows(file)
    _check_decimal_mark(file, rows, delimiter)
    images: dict[str, Record] = {}
    for line, (name, *box, caption) in rows:
        with expecting(file, f"line {line}", f"a row of {', '.join(COLUMNS)}"):
            if not name:
                raise KeyError("file_name")
            name = str(PurePosixPath(name.replace("\\", "/")))
            image = images.setdefault(name, Record(name, name))
            if any(box) or caption:  # A row with only a name is an image without regions.
                x, y, width, height = (to_number(cell.replace(",", ".")) for cell in box)
                image.regions.append((None, x, y, width, height, unescape_cell(caption)))

    # An image's id is its file's stem, as in predictions, unless another file has the same.
    stems = {name: to_id(PurePosixPath(name).stem.strip() or name) for name in images}
    uses = Counter(stems.values())
    for name, image in images.items():
        image.image_id = stems[name] if uses[stems[name]] == 1 else name
        yield image


def _read_rows(file: Path) -> tuple[Rows, str]:
    check_size(file, file.stat().st_size, MAX_BYTES)
    lines = io.StringIO(read_text(file), newline=None).readlines()
    start, delimiter, header = _find_header(file, lines)
    positions = [header.index(_plain(column)) for column in COLUMNS]
    rows = []
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            if any(cells[len(header) :]):
                raise csv.Error("it has more cells than the header")
            if any(cells) and list(map(_plain, cells)) != header:
                rows.append((start + reader.line_num, [cells[i] for i in positions]))
    except csv.Error as error:
        raise DenseCapError(
            f"{file}, line {start + reader.line_num}: {error}. Put a caption that holds "
            f"{delimiter!r} in double quotes, and double each quote inside it."
        ) from error
    return rows, delimiter


def _find_header(file: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter, and the columns' plain names."""
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for delimiter in ",;\t|":
            header = [_plain(cell) for cell in line.split(delimiter)]
            if all(header.count(_plain(column)) == 1 for column in COLUMNS):
                return number, delimiter, header
    raise DenseCapError(
        f"{file} has no header row in its first {_HEADER_WITHIN} lines. Add one that names each of "
        f"these columns once, in any order: {', '.join(COLUMNS)}."
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _check_decimal_mark(file: Path, rows: Rows, delimiter: str) -> None:
    """Refuse to guess whether 1,234 is a thousand or one."""
    marked = {
        mark: [(line, cell) for line, cells in rows for cell in cells[1:5] if mark in cell]
        for mark in ",."
    }
    for mark, cells in marked.items():
        doubtful = [(line, cell) for line, cell in cells if _MAYBE_THOUSANDS.fullmatch(cell)]
        expected = mark == "." and delimiter != ";" and not marked[","]
        if doubtful and len(doubtful) == len(cells) and not expected:
            raise DenseCapError(
                f"{file}, line {doubtful[0][0]}: in {doubtful[0][1]}, {mark!r} may mark decimals "
                "or thousands. Save the numbers without separators, or with two decimals."
            )
