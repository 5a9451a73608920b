"""CSV and TSV tables with a row for each region, in this project's layout or a similar one."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...errors import DenseCapError
from ...io.cells import unescape_cell
from ...io.jsonio import to_id, to_name, to_number, to_size
from ..prepare.splits import split_named
from ..records import Box, Record, check_region_count, to_video_frame
from .captions import plain
from .reading import Reading
from .rows import DELIMITERS, HEADER_WITHIN, Row, read_text_lines, split_header, split_rows
from .shapes import around_points, around_turned, from_corners

COLUMNS = ("file_name", "x", "y", "width", "height", "caption")
# `predict --csv` adds these columns: the hash of the picture's file, and whether the model found
# the box. Neither is ever read as a caption, since one ends in _id and the other holds numbers.
PICTURE_ID, PREDICTED = "picture_id", "predicted"

# The accepted names of columns, normalised by `plain`, best first.
_PICTURE = (
    *("filename", "imagepath", "filepath", "imagename", "imagefile", "imagefilename", "imgname"),
    *("image", "file", "path", "img", "picture", "photo", "imgpath", "imgfile", "fname"),
    *("imageid", "imgid", "imageurl", "url", "id"),
)
_STARTS = ("left top", "xmin ymin", "x1 y1", "x0 y0")
_CENTRES = ("xcenter ycenter", "centerx centery", "cx cy")
# "width height" comes last, because beside any other of these pairs it means the picture's size.
_EXTENTS = ("w h", "bboxwidth bboxheight", "bboxw bboxh", "boxwidth boxheight", "width height")
_BOXES = {
    **{f"{start} {extent}": "size" for start in ("x y", "bboxx bboxy") for extent in _EXTENTS},
    "x1 y1 x2 y2 x3 y3 x4 y4": "points",
    "xmin ymin xmax ymax": "corners",
    "x1 y1 x2 y2": "corners",
    "x0 y0 x1 y1": "corners",
    "xtl ytl xbr ybr": "corners",
    "left top right bottom": "corners",
    **{f"{start} {extent}": "size" for start in _STARTS for extent in _EXTENTS},
    **{f"{centre} {extent}": "centre" for centre in _CENTRES for extent in _EXTENTS},
}
_PERCENT_OF = "originalwidth originalheight"  # Label Studio's names.
_SIZES = (_PERCENT_OF, "imagewidth imageheight", "width height")
# Hindi Visual Genome and similar translations have no header. Their columns are an image id, a box,
# the English phrase and its translation.
_NUMBER = re.compile(r"-?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_HEADERLESS_COLUMNS = ["file_name", "x", "y", "width", "height", "english", "caption"]
_YOLO = re.compile(r"\d+( [01](\.\d+)?){4,}\s*")
_OBJECTS = re.compile(r"""(\[\s*)?\{\s*\\?["']""")  # The start of JSON, or of Python's repr.
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")

_Line = tuple[int, str, list[str]]  # A line's number, a delimiter, and the cells that it gives.


class Layout(NamedTuple):
    start: int  # The number of lines before the rows.
    delimiter: str
    header: list[str]
    picture: int  # Positions in the header.
    box: list[int]
    box_kind: str
    size: list[int]  # The positions of the picture's width and height, or [] if there are none.


class BoxRow(NamedTuple):
    line: int
    file_name: str
    size: tuple[int, int]
    box: Box | None  # None in a row that only names a picture.
    fields: dict[str, str]  # The other cells.


def read(file: Path, reading: Reading) -> Iterator[Record]:
    records: dict[tuple[str, str | None, int | None], Record] = {}
    for _, name, size, box, fields in read_box_rows(file, reading):
        columns = [key for key in fields if plain(key) in ("split", "subset")]
        given = fields.pop(columns[0]) if columns else ""
        split = split_named(given)
        if given and not split:
            reading.report.add("rows of an unknown split: taken to have none", f"{name}: {given}")
        cells = {plain(column): cell for column, cell in fields.items()}
        frame = to_video_frame(cells.get("frame"))
        picture = Record(name, *size, split=split, video_frame=frame)
        record = records.setdefault((name, split, frame), picture)
        record.state_identity(cells.get(plain(PICTURE_ID)))
        if box:
            reading.add(record, box, fields)
            check_region_count(file, name, len(record.regions))
    yield from records.values()


def read_box_rows(file: Path, reading: Reading) -> Iterator[BoxRow]:
    """Yield a `BoxRow` for each row of a table. Malformed rows are passed to `reading.drop`.

    Each box is converted to x, y, width, height in pixels. The picture's `size` is (0, 0) if the
    table does not give it.
    """
    lines = read_text_lines(file, reading)
    layout = find_layout(file, lines[:HEADER_WITHIN])
    header = layout.header
    rows = split_rows(file, lines, layout.start, layout.delimiter, len(header), reading)
    rows = [(line, cells) for line, cells in rows if cells != header]
    _check_decimal_mark(file, rows, layout)
    if header is _HEADERLESS_COLUMNS:
        reading.note(f"Without a header, the columns are taken to be {', '.join(header)}.")
    if percents := _in_percents(rows, layout):
        reading.note("Boxes are read as percents of original_width and original_height.")

    others = sorted(set(range(len(header))) - {layout.picture, *layout.box, *layout.size})
    for line, cells in rows:
        with reading.row(file, f"line {line}", f"a row of {', '.join(filter(None, header))}"):
            if not cells[layout.picture]:
                raise KeyError(header[layout.picture])
            name = str(PurePosixPath(to_name(unescape_cell(cells[layout.picture]))))
            # A spreadsheet may have saved the id 102 as 102.0.
            if header is _HEADERLESS_COLUMNS and not name.isdecimal():
                name = str(to_id(to_number(_point(name))))
            fields = {header[i]: unescape_cell(cells[i]) for i in others}
            size = to_size(*(_point(cells[i]) for i in layout.size)) if layout.size else (0, 0)
            captioned = any(cell for key, cell in fields.items() if plain(key) == "caption")
            box = None
            if captioned or any(cells[i] for i in layout.box):
                box = _box([to_number(_point(cells[i])) for i in layout.box], layout.box_kind)
                if percents:
                    box = _from_percents(box, size, fields)
                elif layout.box_kind == "corners" and math.dist(size, box[2:]) < 2:
                    size = (0, 0)  # Width and height only repeat the box's.
            yield BoxRow(line, name, size, box, fields)


def find_layout(file: Path, lines: list[str]) -> Layout:
    headers = [
        (number, delimiter, split_header(line, delimiter))
        for number, line in enumerate(lines, 1)
        for delimiter in DELIMITERS
    ]
    headers += _supposed_header(headers)
    for start, delimiter, header in headers:
        names = list(map(plain, header))
        picture = next((names.index(name) for name in _PICTURE if name in names), None)
        box = next((key for key in _BOXES if _positions(key, names)), None)
        if picture is not None and box:
            for name in (names[picture], *box.split(), "caption"):
                if names.count(name) > 1:
                    raise DenseCapError(f"{file} has two columns {name}. Rename or remove one.")
            free = (key for key in _SIZES if not set(key.split()) & set(box.split()))
            size = next(filter(None, (_positions(key, names) for key in free)), [])
            return Layout(
                start, delimiter, header, picture, _positions(box, names), _BOXES[box], size
            )

    if lines and _YOLO.fullmatch(lines[0]):
        raise DenseCapError(
            f"{file} is in YOLO's layout, which has class numbers and no phrases. "
            "Export the labels as COCO or Pascal VOC."
        )
    needs = f"{', '.join(COLUMNS)}, in any order. Corners may be xmin, ymin, xmax, ymax"
    if column := _column_of_regions(headers):
        raise DenseCapError(
            f"{file} has a picture's regions as JSON in its column {column!r:.40}, but a table "
            f"needs a row for each region, with {needs}. Or save it as JSON Lines, each like "
            "{file_name, regions: [{bbox: [x, y, width, height], caption}]}."
        )
    worded = (h for _, _, h in headers if not any(re.fullmatch(r"[-\d.,]+", cell) for cell in h))
    header = max(([cell for cell in h if cell] for h in worded), key=len, default=[])
    if len(header) < 3:
        raise DenseCapError(
            f"{file} has no header row in its first {HEADER_WITHIN} lines. Add one with {needs}."
        )
    lacking = "the box" if set(map(plain, header)) & set(_PICTURE) else "the picture"
    raise DenseCapError(
        f"{file} has the columns {', '.join(header)!r:.200}, and none is known to give {lacking}. "
        f"Rename them to {needs}."
    )


def _column_of_regions(rows: list[_Line]) -> str | None:
    """Return the name of a column whose cells hold lists of objects, as pandas saves them."""
    for delimiter in DELIMITERS:
        table = [cells for _, d, cells in rows if d == delimiter and sum(map(bool, cells)) > 1]
        for cells in table[1:]:
            for name, cell in zip(table[0], cells, strict=False):
                if _OBJECTS.match(cell):
                    return name
    return None


def _supposed_header(rows: list[_Line]) -> list[_Line]:
    """Return a list with a stand-in header if the rows are a translated Visual Genome, or []."""
    for delimiter in DELIMITERS:
        # Titles and remarks have fewer cells than a row.
        wide = [(n, cells) for n, d, cells in rows if d == delimiter and sum(map(bool, cells)) > 4]
        is_row = wide and len(list(filter(_NUMBER.fullmatch, wide[0][1]))) > 2
        if is_row and any(_is_translated(cells) for _, cells in wide):
            return [(wide[0][0] - 1, delimiter, _HEADERLESS_COLUMNS)]
    return []


def _is_translated(cells: list[str]) -> bool:
    """Tell whether a row has five numbers, and then two texts."""
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells[:7] if cell]
    return numbers == [True] * 5 + [False] * 2 and not any(cells[7:])


def _positions(wanted: str, names: list[str]) -> list[int]:
    return [names.index(n) for n in wanted.split()] if set(wanted.split()) <= set(names) else []


def _point(cell: str) -> str:
    return cell.replace(",", ".")


def _box(values: list[float], kind: str) -> Box:
    if kind == "points":
        return around_points(zip(values[::2], values[1::2], strict=True))
    if kind == "corners":
        return from_corners(*values)
    x, y, width, height = values
    if kind == "centre":
        return x - width / 2, y - height / 2, width, height
    return x, y, width, height


def _in_percents(rows: list[Row], layout: Layout) -> bool:
    """Tell whether the size columns are Label Studio's, and all box values could be percentages."""
    if [plain(layout.header[i]) for i in layout.size] != _PERCENT_OF.split():
        return False
    for _, cells in rows:
        with suppress(ValueError):  # Such a row is dropped when it is read.
            if max(float(_point(cells[i]) or 0) for i in layout.box) > 100.5:
                return False
    return True


def _from_percents(box: Box, size: tuple[int, int], fields: dict[str, str]) -> Box:
    if not all(size):
        raise KeyError("original_width or original_height")
    x, y, width, height = (value * side / 100 for value, side in zip(box, size * 2, strict=True))
    angle = next((cell for key, cell in fields.items() if plain(key) == "rotation"), "")
    return around_turned((x, y, width, height), to_number(_point(angle) or 0), about_corner=True)


def _check_decimal_mark(file: Path, rows: list[Row], layout: Layout) -> None:
    """Raise if a comma or dot, as in 1,234, could be a decimal mark or a thousands separator."""
    numbers = [(line, cells[i]) for line, cells in rows for i in layout.box + layout.size]
    marked = {mark: [(line, cell) for line, cell in numbers if mark in cell] for mark in ",."}
    for mark, cells in marked.items():
        doubtful = [(line, cell) for line, cell in cells if _MAYBE_THOUSANDS.fullmatch(cell)]
        expected = mark == "." and layout.delimiter != ";" and not marked[","]
        if doubtful and len(doubtful) == len(cells) and not expected:
            raise DenseCapError(
                f"{file}, line {doubtful[0][0]}: in {doubtful[0][1]}, {mark!r} may mark decimals "
                "or thousands. Save the numbers without separators, or with two decimals."
            )
