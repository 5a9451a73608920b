"""Drawing results into a folder. The sinks here work as those of outputs.py do."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...io.files import write_json
from ...io.identity import identity_or_none
from ...io.jsonio import MALFORMED
from ...io.notes import recall, remember
from ...io.video import is_video
from ...io.video_writer import write_video
from ..result import Description
from .job import Identified
from .journal.update import place_of
from .outputs import Sink

_DRAWING_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")
# This file lists the hash of each drawing that `search` has put in its folder, by relative path.
_HITS_FILE, _HITS_FORMAT = ".densecap_d2_hits.json", 1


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


@contextmanager
def drawing_sink(paths: dict[str, Path]) -> Iterator[Sink]:
    """Draw each picture or video to the path that `paths` has for its file name, if any."""
    with ExitStack() as video:
        playing: dict[Path, Callable] = {}

        def write(result: Description) -> None:
            if not (path := paths.get(result.file_name or "")):
                return
            if path not in playing:  # A new file begins, so finish any video that is open.
                video.close()
                playing.clear()
            if result.fps is None:
                result.save(path)
                identity = result.identity if isinstance(result, Identified) else None
                remember(("drawing", place_of(path)), identity or "")
                return
            if not playing:
                source = Path(result.file_name or "")
                playing[path] = video.enter_context(write_video(path, result.fps, source))
            playing[path](np.asarray(result.draw()), result.time)

        yield write


def is_drawn(picture: Path, path: Path) -> bool:
    """Tell whether `path` exists, and `drawing_sink` last drew a picture with these bytes there."""
    return path.exists() and recall(("drawing", place_of(path))) == identity_or_none(picture)


@contextmanager
def hits_sink(paths: dict[str, Path], folder: Path) -> Iterator[Sink]:
    """Draw each picture, or frame of a video, with all of its search hits.

    `paths` has the path in `folder` for each input's name. At the end, the drawings of earlier
    searches there are deleted, unless they were changed or are among the inputs.
    """
    pictures: dict[Path, list[Description]] = defaultdict(list)

    def write(hit: Description) -> None:
        path = paths[hit.file_name or ""]
        if hit.frame is not None:
            path = path.with_name(f"{path.name}.{hit.frame}.jpg")
        pictures[path].append(hit)

    yield write
    listed = _listed_hits(folder)
    try:
        for path, hits in pictures.items():
            labels = [f"{hit.captions[0]} ({hit.scores[0]:.1f})" for hit in hits]
            boxes = np.vstack([hit.boxes for hit in hits])
            replace(hits[0], boxes=boxes, captions=labels).save(path)
            listed[path] = identity_or_none(path)
        inputs = {Path(name).resolve() for name in paths} if listed.keys() - pictures else set()
        for path in [p for p in listed if p not in pictures and p.resolve() not in inputs]:
            if listed.pop(path) == identity_or_none(path):
                _delete(path, folder)
    finally:
        if pictures or (folder / _HITS_FILE).exists():
            names = {str(path.relative_to(folder)): hashed for path, hashed in listed.items()}
            write_json(folder / _HITS_FILE, {"format": _HITS_FORMAT, "drawings": names})


def _listed_hits(folder: Path) -> dict[Path, str | None]:
    """Return the hash of each earlier search's drawing by its path, or {} if they are not known."""
    with suppress(OSError, *MALFORMED):
        listed = json.loads((folder / _HITS_FILE).read_bytes())
        if listed["format"] == _HITS_FORMAT:
            return {
                folder / name: hashed
                for name, hashed in listed["drawings"].items()
                if hashed and not Path(name).is_absolute() and _lies_in(folder / name, folder)
            }
    return {}


def _lies_in(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _delete(drawing: Path, folder: Path) -> None:
    """Delete a drawing, and the subfolders of `folder` that this leaves empty."""
    drawing.unlink()
    with suppress(OSError):
        for parent in drawing.relative_to(folder).parents[:-1]:
            (folder / parent).rmdir()
