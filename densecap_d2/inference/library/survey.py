"""Comparing a search's inputs with the store, in a few microseconds for each file."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...io.listing import Siblings
from ...io.video import is_video
from .files import revision_number


class Survey:
    """Knows which of the inputs are stored as they are now. It reads no stored photo's file.

    Args:
        inputs: what `sources.expand_by_folder` yields.
        photos_in: does what `Store.photos_in` does.
    """

    def __init__(self, inputs: Iterable[Any], photos_in: Callable[[Path], dict[int, int]]) -> None:
        self.stored = 0  # How many of the files are stored.
        self.photos: set[int] = set()  # The photos that those hold.
        self.missing: list[Path] = []  # The photos' files that are new or have changed.
        self.others: list[Any] = []  # What is never stored: videos, and pictures without a file.
        # Each input in turn. `Siblings` come with the photo of each file, or None if not stored.
        self._parts: list[tuple[Any, list[int | None]]] = []
        self._unseen: dict[Path, set[int]] = {}  # The revisions that no input has, by folder.
        real, indexed = {}, {}
        for part in inputs:
            if not isinstance(part, Siblings):
                self._parts.append((part, []))
                self.others.append(part)
                continue
            if part.folder not in real:
                folder = real[part.folder] = part.real_folder or part.folder.resolve()
                indexed[folder] = photos_in(folder)
                self._unseen.setdefault(folder, set(indexed[folder]))
            folder, revisions = real[part.folder], _revisions(part)
            self._unseen[folder].difference_update(revisions)
            self._note(part, list(map(indexed[folder].get, revisions)))

    @property
    def intact(self) -> set[Path]:
        """Return the folders in which every indexed file was found unchanged."""
        return {folder for folder, unseen in self._unseen.items() if not unseen}

    @property
    def missing_sizes(self) -> set[int]:
        sizes = set()
        for path in self.missing:
            with suppress(OSError):
                sizes.add(path.stat().st_size)
        return sizes

    def in_order(
        self, photos: Collection[int], with_rest: bool
    ) -> Iterator[tuple[Any, int | None]]:
        """Yield the inputs that hold these photos, each with its photo, in the order given.

        With `with_rest`, the inputs that are not stored come in their places too, with None.
        """
        for part, found in self._parts:
            if isinstance(part, Siblings):
                for name, photo in zip(part.names, found, strict=True):
                    if photo in photos or (with_rest and photo is None):
                        yield part.folder / name, photo
            elif with_rest:
                yield part, None

    def _note(self, files: Siblings, found: list[int | None]) -> None:
        photos = [photo for photo in found if photo is not None]
        self.stored += len(photos)
        self.photos.update(photos)
        self._parts.append((files, found))
        for name, photo in zip(files.names, found, strict=True):
            if photo is None:
                path = files.folder / name
                (self.others if is_video(path) else self.missing).append(path)


def _revisions(files: Siblings) -> list[int]:
    """Return each file's revision number, or 0 if it cannot be looked at."""
    prefix, revisions = f"{files.folder}{os.sep}", []
    for name in files.names:
        try:
            revisions.append(revision_number(name, os.stat(prefix + name)))  # noqa: PTH116
        except OSError:
            revisions.append(0)
    return revisions
