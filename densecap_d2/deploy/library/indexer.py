"""Indexing the library in the background, whenever the model has no request to answer."""

import logging
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...errors import DenseCapError, first_line
from ...io.identity import revision_of
from ..answers import without_folders
from ..worker import Worker
from .photos import Photos
from .schema import Progress

logger = logging.getLogger(__name__)


class Indexer:
    """Stores the photos that are new or changed, one at a time, so no request waits for long."""

    def __init__(self, photos: Photos, worker: Worker) -> None:
        self.progress = Progress()
        self._photos, self._worker = photos, worker
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._is_stale = False  # Whether the folder should be listed again after this pass.
        self._unreadable: set[tuple[Path, tuple[int, ...] | None]] = set()
        self._reported: set[str] = set()

    def refresh(self) -> None:
        """Have the folder listed again, and what is new in it indexed. This returns at once."""
        with self._lock:
            self._is_stale = True
            if not self.progress.indexing:
                self.progress.indexing = True
                threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        """Begin no further photo. What is stored so far is kept."""
        self._stopping.set()

    def _run(self) -> None:
        while self._take_turn():
            try:
                self._index()
            except Exception as error:  # Such as a full disk. What is stored can still be searched.
                is_ours = isinstance(error, DenseCapError)
                self._fail(f"Indexing has stopped. {error if is_ours else first_line(error)}")

    def _take_turn(self) -> bool:
        """Tell whether another pass is due, and end the state `indexing` if none is."""
        with self._lock:
            is_due, self._is_stale = self._is_stale and not self._stopping.is_set(), False
            self.progress.indexing = is_due
            return is_due

    def _index(self) -> None:
        library, progress = self._worker.captioner.library, self.progress
        unlisted: list[DenseCapError] = []
        survey = library.survey(self._photos.listing(unlisted.append), unlisted.append)
        progress.problem = ""
        for error in unlisted:
            self._fail(f"A folder cannot be listed. {error}")
        files = [file for file in survey.missing if _state(file) not in self._unreadable]
        progress.indexed, progress.total = survey.stored, survey.stored + len(files)
        progress.unreadable, progress.videos = len(survey.missing) - len(files), len(survey.others)
        if files:
            logger.info("Indexing %d of the photos in %s.", len(files), self._photos.folder)
        for file in files:
            if not self._worker.wait_until_idle(self._stopping):
                return
            state = _state(file)
            if self._worker.call(partial(library.add, [file], self._skip)):
                progress.indexed += 1
            else:
                self._unreadable.add(state)
                progress.total, progress.unreadable = progress.total - 1, progress.unreadable + 1
        if files:
            logger.info("Done: %d can be searched.", progress.indexed)

    def _skip(self, error: DenseCapError) -> None:
        logger.error("skipped: %s", error)

    def _fail(self, message: str) -> None:
        self.progress.problem = without_folders(message)
        if message not in self._reported:
            self._reported.add(message)
            logger.error("%s", message)


def _state(file: Path) -> tuple[Path, tuple[int, ...] | None]:
    """Return a file with its revision, so that one which was still being copied is tried again."""
    with suppress(OSError):
        return file, revision_of(file.stat())
    return file, None
