"""Writing results to a JSON or CSV file, or an HTML page.

Each output is a sink: a context manager that yields a function, which takes one result at a time.
The output is finished when the context exits.
"""

import codecs
import csv
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ...data.formats.table import PICTURE_ID, PREDICTED
from ...data.prepare.source import PICTURE_FOLDERS
from ...io.cells import escape_cell
from ...io.files import as_text, atomic_write
from ...io.video import is_video
from ...visualization import report
from ..result import Description
from .ending import Ending
from .job import Identified

Sink = Callable[[Description], None]

_CSV_COLUMNS = ("file_name", "x", "y", "width", "height", "caption", "score", "caption_score")


def write_all(
    results: Iterable[Description],
    sinks: Iterable[Any],
    drawings: Any = None,
    ending: Ending | None = None,
) -> None:
    """Write each result to each sink.

    If an error or Ctrl-C stops the run after the first result, the sinks are closed normally, so
    that the finished results are kept, and the error is then raised. An `OSError`, such as a failed
    write, aborts all sinks instead, which leaves any earlier reports in place.

    Args:
        results: the results, which may be computed lazily.
        sinks: the sinks, not yet entered.
        drawings: one more sink, which every error aborts, so that no half-written video is left.
        ending: it is told how far the run got, before the sinks are closed.
    """
    stopped: BaseException | None = None
    ending = ending or Ending()
    with ExitStack() as stack:
        writers = [stack.enter_context(sink) for sink in sinks]
        try:
            with drawings or nullcontext(lambda _: None) as draw:
                for result in results:
                    for write in (*writers, draw):
                        write(result)
                    ending.finished += 1
        except (KeyboardInterrupt, Exception) as error:
            if not ending.finished or isinstance(error, OSError):
                raise
            stopped, ending.is_early = error, True
    if stopped:
        raise stopped


@contextmanager
def _text_file(path: Path, ending: Ending, encoding: str = "utf-8") -> Iterator[Any]:
    """Open a report for writing. The path "-" means standard output."""
    if str(path) == "-":
        yield sys.stdout
    else:
        with atomic_write(path, ending.publish) as file:
            yield codecs.getwriter(encoding)(file)


@contextmanager
def json_sink(path: Path, ending: Ending) -> Iterator[Sink]:
    """Write the results as a predictions file."""
    with _text_file(path, ending) as file:
        separator = "[\n"

        def write(result: Description) -> None:
            nonlocal separator
            if entries := result.to_dicts():
                text, separator = separator + ",\n".join(map(json.dumps, entries)), ",\n"
                file.write(text)

        yield write
        file.write("\n]\n" if separator == ",\n" else "[\n]\n")


@contextmanager
def csv_sink(
    path: Path, inputs: list[Path], ending: Ending, boxes_given: bool
) -> Iterator[Callable[[Identified], None]]:
    """Write the results as a table that can be trained on, with a byte order mark for Excel.

    Each row ends with its picture's content hash, and with 1 if the model found the box or 0 if
    `boxes_given`. If any of `inputs` is a video, the table has a "frame" column.
    """
    is_file = str(path) != "-" and (path.is_file() or not path.exists())
    folder = path.resolve().parent if is_file else None
    with_frames = any(map(is_video, inputs))
    # When the table is read, a name without a folder matches any input of that name. So such names
    # are written only if all inputs are in the table's folder.
    all_beside = all(file.parent.resolve() == folder for file in inputs)
    with _text_file(path, ending, "utf-8-sig") as file:
        table = csv.writer(file, lineterminator="\r\n" if is_file else "\n")
        table.writerow([*_CSV_COLUMNS, *["frame"] * with_frames, PICTURE_ID, PREDICTED])

        def write(result: Identified) -> None:
            name = _seen_from(folder, Path(result.file_name or ""), all_beside)
            rows = [
                [
                    *(round(value, 2) for value in entry["bbox"]),
                    escape_cell(entry["caption"]),
                    *(round(entry[key], 4) for key in ("score", "caption_score")),
                ]
                for entry in result.to_dicts()
            ]
            last = [*[result.frame] * with_frames, result.identity, int(not boxes_given)]
            for row in rows or [[""] * (len(_CSV_COLUMNS) - 1)]:  # A picture without regions.
                table.writerow([name, *row, *last])

        yield write


def _seen_from(folder: Path | None, picture: Path, may_be_bare: bool) -> str:
    """Return the path to write for a picture in a table that is saved in `folder`.

    The path is relative, so that the table and the pictures can be moved together. It is absolute
    if the picture is outside `folder`, or if the relative path could mean another picture.
    `may_be_bare` allows a path that is only a file name.
    """
    picture = picture.parent.resolve() / picture.name
    if not (folder and picture.is_relative_to(folder)):
        return as_text(str(picture))
    relative = picture.relative_to(folder)
    has_rival = any((folder / other / relative).exists() for other in PICTURE_FOLDERS if other)
    if has_rival or (picture.parent == folder and not may_be_bare):
        return as_text(str(picture))
    name = as_text(relative.as_posix())
    # "./" keeps a spreadsheet from reading the name as a formula, or trimming a leading space.
    return name if name[0].isalnum() else f"./{name}"


@contextmanager
def html_sink(path: Path, title: str, ending: Ending, remarks: list[str]) -> Iterator[Sink]:
    """Write the results as an HTML page.

    `remarks` are notes on skipped files. The list is read when the sink closes, so the caller may
    add to it until then.
    """
    with report.write_page(path, title, publish=ending.publish) as page:

        def write(result: Description) -> None:
            rows = report.rows(result.boxes, result.captions, score=result.scores.tolist())
            note = "" if result.frame is None else f"frame {result.frame}"
            size = result.size or (result.image.shape[1], result.image.shape[0])
            page.add(result.file_name or "", size, result.image, {"Regions": rows}, note)

        yield write
        page.embed("remarks", list(map(as_text, remarks)))
