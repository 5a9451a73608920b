"""Comparing a search's inputs with the store, in a few microseconds for each file."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...io.listing import Siblings
from ...io.video import is_video
from .files import revision_number

Indexed = dict[str, tuple[int, int]]  # What `Store.photos_in` returns.


class Survey:
    """Knows which of the inputs are stored as they are now. It reads no stored photo's file.

    Args:
        inputs: what `sources.expand_by_folder` yields.
        photos_in: returns a folder's indexed files.
    """

    def __init__(self, inputs: Iterable[Any], photos_in: Callable[[Path], Indexed]) -> None:
        self.stored = 0  # How many of the files are stored.
        self.photos: set[int] = set()  # The photos that those hold.
        self.missing: list[Path] = []  # The photos' files that are new or have changed.
        self.others: list[Any] = []  # What is never stored: videos, and pictures without a file.
        # Each input in turn. `Siblings` come with the photo of each file, or None if not stored.
        self._parts: list[tuple[Any, list[int | None]]] = []
        self._unseen: dict[Path, set[str]] = {}
        real, indexed = {}, {}
        for part in inputs:
            if not isinstance(part, Siblings):
                self._parts.append((part, []))
                self.others.append(part)
                continue
            if part.folder not in real:
                folder = real[part.folder] = part.folder.resolve()
                indexed[folder] = photos_in(folder)
                self._unseen.setdefault(folder, set(indexed[folder]))
            folder = real[part.folder]
            self._check(part, indexed[folder], self._unseen[folder])

    @property
    def intact(self) -> set[Path]:
        """Return the folders in which every indexed file was found."""
        return {folder for folder, names in self._unseen.items() if not names}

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

    def _check(self, files: Siblings, indexed: Indexed, unseen: set[str]) -> None:
        prefix, found = f"{files.folder}{os.sep}", list[int | None]()
        for name in files.names:
            revision, photo = indexed.get(name, (None, None))
            try:
                # Paths would take longer to build than the files take to check.
                if photo is None or revision_number(os.stat(prefix + name)) != revision:  # noqa: PTH116
                    photo = None
            except OSError:
                photo = None
            if photo is None:
                path = files.folder / name
                (self.others if is_video(path) else self.missing).append(path)
            else:
                unseen.discard(name)
                self.photos.add(photo)
                self.stored += 1
            found.append(photo)
        self._parts.append((files, found))
