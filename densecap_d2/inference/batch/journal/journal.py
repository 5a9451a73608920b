"""Writing the journal: the file of `predict --jsonl`, from which a later run can resume.

It has one JSON line for each picture, video frame or unreadable file.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from ....errors import DenseCapError
from ....io.files import as_text, naming
from ...sources import Picture
from ..job import Failure, Outcome
from .lines import FORMAT, Line, read_lines
from .settings import Settings
from .update import Update, names_of, place_of

_OF_THE_PICTURE = ("file_name", "image_id", "frame")


class Journal:
    def __init__(self, path: Path, settings: Settings) -> None:
        """Set up a journal at `path`, where "-" means standard output.

        `open` refuses a file that was written with other `settings`.
        """
        self._path, self._settings = path, settings
        self._done: dict[str, int] = {}  # Where each earlier result's line starts, by its `_key`.
        self._frames: dict[str, set[int]] = defaultdict(set)  # The frames among them, by path.
        self._failed = set[str]()
        self._file: IO[str] = sys.stdout

    @contextmanager
    def open(self, files: Iterable[Path]) -> Iterator["Journal"]:
        """Lock the file, read which pictures are done, and open it for appending.

        `files` are this run's inputs. If pictures were moved or changed since an earlier run, the
        file is first rewritten, as `Update` describes.
        """
        if str(self._path) == "-":
            yield self
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._alone():
            if self._path.is_file():
                self._resume(files)
            self._file = self._path.open("a", encoding="utf-8", newline="\n")
            try:
                yield self
            finally:
                with naming(self._path):
                    self._file.close()

    def has(self, file: Path) -> bool:
        """Tell whether a still picture has a result in the file. For video frames, use `lacks`."""
        return _key(place_of(file)) in self._done

    def lacks(self, picture: Picture) -> bool:
        return _key(place_of(picture.file_name or ""), picture.frame) not in self._done

    def lines_of(self, file: Path) -> Iterator[Line]:
        """Yield the results that earlier runs wrote for a picture, or a video's frames in order."""
        place = place_of(file)
        for frame in [None, *sorted(self._frames.get(place, ()))]:
            if (start := self._done.get(_key(place, frame))) is not None:
                with self._path.open("rb") as lines:
                    lines.seek(start)
                    line = json.loads(lines.readline())
                yield line

    def add(self, outcome: Outcome) -> None:
        """Append a line for this result or failure, unless an earlier run wrote one."""
        file = outcome.file_name or ""
        line, place = names_of(file), place_of(file)
        if isinstance(outcome, Failure):
            if place in self._failed or _key(place) in self._done:
                return
            line["error"] = as_text(str(outcome.error))
        else:
            if _key(place, outcome.frame) in self._done:
                return
            if outcome.frame is not None:
                line["frame"] = outcome.frame
            line["regions"] = [
                {key: value for key, value in entry.items() if key not in _OF_THE_PICTURE}
                for entry in outcome.to_dicts()
            ]
        line |= {"path": place, "settings": self._settings.current, "format": FORMAT}
        if not isinstance(outcome, Failure):
            line["picture"] = outcome.identity
        with naming(self._path):
            print(json.dumps(line), file=self._file, flush=True)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Hold the file's lock during the `with` block, or raise if another run holds it."""
        if self._path.exists() and not self._path.is_file():  # A pipe or a device.
            yield
            return
        real = self._path.resolve()
        file = real.with_name(f".{real.name}.lock")
        try:
            lock = FileLock(file).acquire(timeout=0)
        except Timeout as error:
            raise DenseCapError(
                f"Another run is writing {self._path}. Wait for it, or stop it."
            ) from error
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):
                    file.unlink()

    def _resume(self, files: Iterable[Path]) -> None:
        Update(self._path, self._settings).apply(files)
        start = 0
        for text, line in read_lines(self._path, self._settings):
            if "error" in line:
                self._failed.add(line["path"])
            elif line:
                self._done[_key(line["path"], line.get("frame"))] = start
                if "frame" in line:
                    self._frames[line["path"]].add(line["frame"])
            start += len(text)


def _key(place: str, frame: int | None = None) -> str:
    return f"{frame} {place}"
