"""Using a store that may be damaged, read-only or on a full disk."""

import logging
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import DenseCapError, first_line
from ...io.listing import OnError, Siblings
from .. import sources
from ..search import Candidates
from . import erasing
from .files import File
from .store import DamagedEntry, Store
from .survey import Survey

logger = logging.getLogger(__name__)


class Access:
    """Opens the store for one search or one run of indexing, and deals with its faults.

    A damaged entry counts as missing, and a damaged file is deleted. A fault of the file raises
    `DenseCapError`, unless the store `is_optional`. Then it is logged once, and costs only time.
    """

    def __init__(self, file: Path, is_optional: bool) -> None:
        self.store, self._is_optional = Store(file), is_optional
        self._warned: set[str] = set()

    def close(self) -> None:
        self.store.close()

    def survey(
        self, inputs: sources.Input | Iterable[sources.Input | Siblings], on_error: OnError
    ) -> Survey:
        listed = list(sources.expand_by_folder(inputs, on_error))
        with self.guarded():
            return Survey(listed, self.store.photos_in)
        return Survey(listed, lambda folder: {})

    def get(self, photo: int) -> Candidates | None:
        with self.guarded():
            return self.store.get(photo)
        return None

    def link(self, photo: int, file: File) -> bool:
        """Record that `file` holds this photo if it is stored, and tell whether it is."""
        with self.guarded(), self.store.transaction():
            if self.store.has(photo):
                self.store.link(photo, file)
                return True
        return False

    def erase_deleted(self, survey: Survey, spared_sizes: Collection[int] = ()) -> None:
        """Erase deleted photos from every model's store, as `erasing.erase_deleted` describes."""
        with self.guarded():
            erasing.erase_deleted(self.store, spared_sizes, survey.intact)
        erasing.erase_deleted_elsewhere(self.store.file, spared_sizes)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """End the `with` block early at a fault of the store."""
        try:
            yield
        except DamagedEntry as error:
            self._warn("is damaged (%s), and is rebuilt.", error)
        except (OSError, sqlite3.Error) as error:
            self.store.close()
            # SQLite raises this exact class for a corrupt file, and subclasses for other faults.
            if type(error) is sqlite3.DatabaseError:
                self._begin_anew(error)
            else:
                self._give_up(getattr(error, "strerror", None) or first_line(error))

    def _begin_anew(self, error: Exception) -> None:
        with self.guarded():
            erasing.delete(self.store.file)
        if not self._is_optional:
            raise DenseCapError(
                f"The store {self.store.file} was damaged ({error}), and is now empty. "
                "Index the photos again."
            )
        self._warn("is damaged (%s), and is rebuilt.", error)

    def _give_up(self, cause: str) -> None:
        fix = "Check its folder's space and permissions, or make it a link to another disk."
        if not self._is_optional:
            raise DenseCapError(
                f"The store {self.store.file} cannot be written ({cause}). What it holds is kept. "
                f"{fix}"
            )
        self._warn(f"cannot be used (%s), so searches are slower. {fix}", cause)

    def _warn(self, fault: str, cause: object) -> None:
        if fault not in self._warned:
            self._warned.add(fault)
            logger.warning(f"The store %s {fault}", self.store.file, cause)
