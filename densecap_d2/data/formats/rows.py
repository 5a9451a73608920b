"""Splitting CSV and TSV files into rows of cells, as spreadsheets and labelling tools save them."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import DenseCapError
from ...io.files import decode
from ...io.jsonio import opened
from .reading import Reading

MAX_BYTES = 2 * 2**30
DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # The header must be within this many lines, since a title may precede it.
# Signs that a TSV file uses CSV quoting: a doubled quote, or quotes around a comma or line break.
_QUOTED = re.compile(r'""|(?<![^\t\n])"[^"\t,\n]*[,\n][^"\t]*"(?![^\t\n])')

Row = tuple[int, list[str]]  # A line number, and the cells.


def first_lines(file: Path) -> list[str]:
    """Return a table's first `HEADER_WITHIN` lines, in which its header is looked for."""
    text, _ = _read(file)
    return _lines(text[: 2**16])[:HEADER_WITHIN]


def read_text_lines(file: Path, reading: Reading) -> list[str]:
    text, encoding = _read(file)
    if not encoding.startswith("utf"):
        reading.note(
            f"{file.name} is not UTF-8, and is read as {encoding.title()}, which is a guess. "
            "If letters look wrong, save it in UTF-8."
        )
    return _lines(text)


def _read(file: Path) -> tuple[str, str]:
    with opened(file, MAX_BYTES) as stream:
        return decode(stream.read(), file)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def split_header(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def split_rows(
    file: Path, lines: list[str], start: int, delimiter: str, width: int, reading: Reading
) -> list[Row]:
    """Parse `lines[start:]` into (line number, cells) rows, each padded or cut to `width` cells.

    Blank rows are skipped, and malformed rows are passed to `reading.drop`.
    """
    rows, faults = _split(lines, start, delimiter, width, quoting=delimiter != "\t")
    # Tab-separated files have no quoting, but spreadsheets add it all the same.
    if delimiter == "\t" and (
        any(line.startswith('"') for line in lines) or _QUOTED.search("".join(lines))
    ):
        quoted, quoted_faults = _split(lines, start, delimiter, width, quoting=True)
        # A cell with a tab and a line break shows that a literal quote swallowed the next row.
        ran_on = any("\t" in cell and "\n" in cell for _, cells in quoted for cell in cells)
        if len(quoted_faults) <= len(faults) and not ran_on:
            rows, faults = quoted, quoted_faults
    for line, fault in faults.items():
        reading.drop(DenseCapError(f"{file}, line {line}: {fault}."))
    return rows


def _split(
    lines: list[str], start: int, delimiter: str, width: int, quoting: bool
) -> tuple[list[Row], dict[int, str]]:
    """Return the parsed rows, and a message for each malformed row by its line number."""
    rows, faults = [], {}
    while start < len(lines):
        before = start
        reader = csv.reader(
            (lines[number] for number in range(before, len(lines))),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for row in reader:
                cells = [cell.strip() for cell in row] + [""] * (width - len(row))
                if any(cells[width:]):
                    raise csv.Error("it has more cells than the header")
                start = before + reader.line_num
                if any(cells):
                    rows.append((start, cells[:width]))
        except csv.Error as error:
            start += 1  # An open quote may have swallowed good rows, so go on at the next line.
            if "field limit" in str(error):
                fix = "Shorten the cell, or close the double quote that opens it"
            elif quoting:
                fix = (
                    f"Put a caption that holds {delimiter!r} in double quotes, and double each "
                    "quote inside it"
                )
            else:
                fix = "Take the tabs out of its caption"
            faults[start] = f"{error}. {fix}"
    return rows, faults


def named_rows(file: Path, column: str, reading: Reading) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield (line number, {column name: cell}) for each row of a table.

    The header is the first line that has a cell named `column`.
    """
    lines = read_text_lines(file, reading)
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        for delimiter in DELIMITERS:
            if column in (header := split_header(line, delimiter)):
                for place, cells in split_rows(
                    file, lines, number, delimiter, len(header), reading
                ):
                    if cells != header:
                        yield place, dict(zip(header, cells, strict=True))
                return
    raise DenseCapError(f"{file} has no column {column}. Export it again, with all its columns.")
