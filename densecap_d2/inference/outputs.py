"""Where results go: a JSON file, an HTML page, and drawings."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DenseCapError
from ..files import atomic_write
from ..visualization import report
from .result import Description
from .sources import is_video, opencv

Sink = Callable[[Description], None]

_DRAWING_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")


def drawing_paths(files: Sequence[Path], folder: Path) -> dict[str, Path]:
    """A path under `folder` for each file, laid out as the files are below their common folder."""
    absolute = {str(file): Path(os.path.abspath(file)) for file in files}  # noqa: PTH100
    common = os.path.commonpath([file.parent for file in absolute.values()]) if files else ""
    plain = {file: folder / file.relative_to(common) for file in absolute.values()}
    taken, paths = set(plain.values()), {}
    for name, file in absolute.items():
        path = plain[file]
        suffixes = (".mp4",) if is_video(file) else _DRAWING_SUFFIXES
        if path.suffix.lower() not in suffixes:
            while path in taken:
                path = path.with_name(path.name + (".mp4" if is_video(file) else ".jpg"))
            taken.add(path)
        paths[name] = path
    return paths


def write_all(results: Iterable[Description], sinks: Iterable[Any]) -> None:
    """Hand each result to each sink. If the results stop early, what is finished is kept."""
    stopped: BaseException | None = None
    with ExitStack() as stack:
        writers, finished = [stack.enter_context(sink) for sink in sinks], 0
        try:
            for result in results:
                for write in writers:
                    write(result)
                finished += 1
        except (KeyboardInterrupt, Exception) as error:
            if not finished:  # Earlier files of the same names then stay as they are.
                raise
            stopped = error
    if stopped:
        raise stopped


@contextmanager
def json_sink(path: Path) -> Iterator[Sink]:
    """A predictions file. "-" is standard output."""
    with ExitStack() as stack:
        file = sys.stdout.buffer if str(path) == "-" else stack.enter_context(atomic_write(path))
        file.write(b"[")
        separator = "\n"

        def write(result: Description) -> None:
            nonlocal separator
            if entries := result.to_dicts():
                text, separator = separator + ",\n".join(map(json.dumps, entries)), ",\n"
                file.write(text.encode())

        yield write
        file.write(b"\n]\n")


@contextmanager
def html_sink(path: Path, title: str) -> Iterator[Sink]:
    with report.write_page(path, title) as page:

        def write(result: Description) -> None:
            rows = report.rows(result.boxes, result.captions, score=result.scores.tolist())
            note = "" if result.frame is None else f"frame {result.frame}"
            size = result.image.shape[1], result.image.shape[0]
            page.add(result.file_name or "", size, result.image, {"Regions": rows}, note)

        yield write


@contextmanager
def drawing_sink(paths: dict[str, Path]) -> Iterator[Sink]:
    """A drawing for each picture and a video for each video, at the path for its file name."""
    with ExitStack() as video:
        playing: dict[str | None, Any] = {}

        def write(result: Description) -> None:
            path = paths[result.file_name or ""]
            if result.frame is None:
                result.save(path)
                return
            frame = np.ascontiguousarray(np.asarray(result.draw())[:, :, ::-1])
            if result.file_name not in playing:
                video.close()
                playing.clear()
                playing[result.file_name] = writer = _video_writer(path, result.fps, frame)
                video.callback(writer.release)
            playing[result.file_name].write(frame)

        yield write


def _video_writer(path: Path, fps: float | None, frame: np.ndarray) -> Any:
    cv2 = opencv()
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), fps, frame.shape[1::-1])
    if not writer.isOpened():
        raise DenseCapError(f"OpenCV cannot write {path}. End it in .mp4, in a writable folder.")
    return writer
