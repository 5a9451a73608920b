"""Checking that predictions were made on the pictures that a dataset has now."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..data.prepare.renumbering import Named, check_identities
from ..data.records import Entry
from ..io.video import is_video
from ..structures import ImageId
from .results import Row

logger = logging.getLogger(__name__)


class PictureCheck:
    """Compares the rows of a predictions `file` with the pictures at `paths`, by image id."""

    def __init__(self, file: Path, paths: Mapping[ImageId, str]) -> None:
        self._file, self._paths = file, paths
        self._stated: dict[str, set[str]] = defaultdict(set)  # The hashes of each file name.

    def noting(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows, and note their hashes. Pass those of all splits, as names cross them."""
        for row in rows:
            if row.identity:
                self._stated[row.file_name].add(row.identity)
            yield row

    def apply(self, grouped: dict[Entry, list[Row]]) -> dict[Entry, list[Row]]:
        """Raise if pictures were renumbered, and leave out an animation's frames but the first."""
        paths = {r.file_name: self._paths.get(i.id) for i, rows in grouped.items() for r in rows}
        named = [Named(name, frozenset(ids), paths.get(name)) for name, ids in self._stated.items()]
        if changed := check_identities(self._file, named):
            logger.warning(
                "%s was made on %d pictures that differ from the dataset's, such as %s.",
                *(self._file, len(changed), changed[0]),
            )
        kept = {image: self._of_first_frame(image, rows) for image, rows in grouped.items()}
        return {image: rows for image, rows in kept.items() if rows}

    def _of_first_frame(self, image: Entry, rows: list[Row]) -> list[Row]:
        first, path = [row for row in rows if not row.video_frame], self._paths.get(image.id)
        if len(first) == len(rows) or not (path and is_video(Path(path))):
            return rows
        logger.warning("%s: only the first frame of %s is scored.", self._file, image.file_name)
        return first
