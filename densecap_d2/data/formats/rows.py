"""From a text file to rows of cells, as spreadsheets and labelling tools save them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...errors import DenseCapError
from ...files import decode
from ..jsonio import opened
from .reading import Reading

MAX_BYTES = 2 * 2**30
DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # Lines, to allow for a title.
# What only a writer that quotes leaves: a doubled quote, or quotes around a comma or a line break.
_QUOTED = re.compile(r'""|(?<![^\t\n])"[^"\t,\n]*[,\n][^"\t]*"(?![^\t\n])')

Row = tuple[int, list[str]]  # A line number, and the cells.


def first_lines(file: Path) -> list[str]:
    """Enough to find the header in."""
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


def split_rows(file: Path, lines: list[str], start: int, delimiter: str, width: int) -> list[Row]:
    """The rows from line `start` on that are not blank, each with `width` cells."""

    def split(quoting: bool) -> list[Row]:
        reader = csv.reader(
            lines[start:],
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        rows = []
        try:
            for row in reader:
                cells = [cell.strip() for cell in row] + [""] * (width - len(row))
                if any(cells[width:]):
                    raise csv.Error("it has more cells than the header")
                if any(cells):
                    rows.append((start + reader.line_num, cells[:width]))
        except csv.Error as error:
            if "field limit" in str(error):
                fix = "Shorten the cell, or close the double quote that opens it"
            elif quoting:
                fix = (
                    f"Put a caption that holds {delimiter!r} in double quotes, and double each "
                    "quote inside it"
                )
            else:
                fix = "Take the tabs out of its caption"
            raise DenseCapError(
                f"{file}, line {start + reader.line_num}: {error}. {fix}."
            ) from error
        return rows

    if delimiter != "\t":
        return split(quoting=True)
    # Tab-separated files have no quoting, but spreadsheets add it all the same.
    if any(line.startswith('"') for line in lines) or _QUOTED.search("".join(lines)):
        with suppress(DenseCapError):
            rows = split(quoting=True)
            # A bare quote that ran on into the next row took its tabs along.
            if not any("\t" in cell and "\n" in cell for _, cells in rows for cell in cells):
                return rows
    return split(quoting=False)


def named_rows(file: Path, column: str, reading: Reading) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows of a tool's export, under the header that has `column`."""
    lines = read_text_lines(file, reading)
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        for delimiter in DELIMITERS:
            if column in (header := split_header(line, delimiter)):
                for place, cells in split_rows(file, lines, number, delimiter, len(header)):
                    if cells != header:
                        yield place, dict(zip(header, cells, strict=True))
                return
    raise DenseCapError(f"{file} has no column {column}. Export it again, with all its columns.")
