"""Writing results to a JSON or CSV file, an HTML page, or drawings.

Each output is a sink: a context manager that yields a function, which takes one result at a time.
The output is finished when the context exits.
"""

import codecs
import csv
import json
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.prepare.own_table import PICTURE_ID
from ...data.prepare.source import PICTURE_FOLDERS
from ...io import overwriting
from ...io.cells import escape_cell
from ...io.files import as_text, atomic_write
from ...io.notes import recall, remember
from ...io.video import is_video
from ...io.video_writer import write_video
from ...visualization import report
from ..result import Description
from .journal_update import identity_at, place_of

logger = logging.getLogger(__name__)

Sink = Callable[[Description], None]

_DRAWING_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")
_CSV_COLUMNS = ("file_name", "x", "y", "width", "height", "caption", "score", "caption_score")


def drawing_paths(files: Iterable[Path], folder: Path) -> dict[str, Path]:
    """Map each file's name to the path of its drawing under `folder`, mirroring its subfolders."""
    absolute = {str(file): Path(os.path.abspath(file)) for file in files}  # noqa: PTH100
    common = os.path.commonpath([file.parent for file in absolute.values()]) if absolute else ""
    plain = {file: folder / file.relative_to(common) for file in absolute.values()}
    taken, paths = set(plain.values()), {}
    for name, file in absolute.items():
        path = plain[file]
        has_frames = is_video(file)
        suffixes = (".mp4",) if has_frames else _DRAWING_SUFFIXES
        if path.suffix.lower() not in suffixes:
            while path in taken:
                path = path.with_name(path.name + (".mp4" if has_frames else ".jpg"))
            taken.add(path)
        paths[name] = path
    return paths


class Ending:
    """Records whether a run stopped early, so that its reports are then named as partial."""

    def __init__(self) -> None:
        self.is_early = False

    def publish(self, draft: Path, path: Path) -> None:
        """Move a draft to `path` or, after an early stop, to NAME.partial.EXT beside it."""
        partial = overwriting.tagged(path, "partial")
        if self.is_early:
            overwriting.publish(draft, partial)
            logger.warning("The run stopped early. What is finished is in %s.", partial)
        else:
            overwriting.publish(draft, path)
            overwriting.discard_if_untouched(partial)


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
        ending: its `is_early` is set before the sinks are closed, if the run stops early.
    """
    stopped: BaseException | None = None
    with ExitStack() as stack:
        writers, finished = [stack.enter_context(sink) for sink in sinks], 0
        try:
            with drawings or nullcontext(lambda _: None) as draw:
                for result in results:
                    for write in (*writers, draw):
                        write(result)
                    finished += 1
        except (KeyboardInterrupt, Exception) as error:
            if not finished or isinstance(error, OSError):
                raise
            stopped = error
            if ending:
                ending.is_early = True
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
def csv_sink(path: Path, inputs: list[Path], ending: Ending, boxes_given: bool) -> Iterator[Sink]:
    """Write the results as a table that can be trained on, with a byte order mark for Excel.

    Unless `boxes_given`, each region's row ends with its picture's content hash, which marks the
    box as a prediction. If any of `inputs` is a video, the table has a "frame" column.
    """
    is_file = str(path) != "-" and (path.is_file() or not path.exists())
    folder = path.resolve().parent if is_file else None
    with_frames = any(map(is_video, inputs))
    # When the table is read, a name without a folder matches any input of that name. So such names
    # are written only if all inputs are in the table's folder.
    all_beside = all(file.parent.resolve() == folder for file in inputs)
    with _text_file(path, ending, "utf-8-sig") as file:
        table = csv.writer(file, lineterminator="\r\n" if is_file else "\n")
        table.writerow([*_CSV_COLUMNS, *["frame"] * with_frames, PICTURE_ID])

        def write(result: Description) -> None:
            name = _seen_from(folder, Path(result.file_name or ""), all_beside)
            rows = [
                [
                    *(round(value, 2) for value in entry["bbox"]),
                    escape_cell(entry["caption"]),
                    *(round(entry[key], 4) for key in ("score", "caption_score")),
                ]
                for entry in result.to_dicts()
            ]
            identity = identity_at(place_of(result.file_name or "")) if rows else None
            last = [*[result.frame] * with_frames, None if boxes_given else identity]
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


@contextmanager
def drawing_sink(paths: dict[str, Path]) -> Iterator[Sink]:
    """Draw each picture or video to the path that `paths` has for its file name."""
    with ExitStack() as video:
        playing: dict[Path, Callable] = {}

        def write(result: Description) -> None:
            path = paths[result.file_name or ""]
            if path not in playing:  # A new file begins, so finish any video that is open.
                video.close()
                playing.clear()
            if result.fps is None:
                result.save(path)
                remember(*_drawing_note(Path(result.file_name or ""), path))
                return
            if not playing:
                source = Path(result.file_name or "")
                playing[path] = video.enter_context(write_video(path, result.fps, source))
            playing[path](np.asarray(result.draw()), result.time)

        yield write


def is_drawn(picture: Path, path: Path) -> bool:
    """Tell whether `path` exists, and `drawing_sink` last drew a picture with these bytes there."""
    subject, identity = _drawing_note(picture, path)
    return path.exists() and recall(subject) == identity


def _drawing_note(picture: Path, path: Path) -> tuple[tuple, str]:
    return ("drawing", place_of(path)), identity_at(place_of(picture)) or ""


@contextmanager
def hits_sink(paths: dict[str, Path]) -> Iterator[Sink]:
    """Draw each picture, or frame of a video, with all of its search hits."""
    pictures: dict[Path, list[Description]] = defaultdict(list)

    def write(hit: Description) -> None:
        path = paths[hit.file_name or ""]
        if hit.frame is not None:
            path = path.with_name(f"{path.name}.{hit.frame}.jpg")
        pictures[path].append(hit)

    yield write
    for path, hits in pictures.items():
        labels = [f"{hit.captions[0]} ({hit.scores[0]:.1f})" for hit in hits]
        replace(hits[0], boxes=np.vstack([hit.boxes for hit in hits]), captions=labels).save(path)
