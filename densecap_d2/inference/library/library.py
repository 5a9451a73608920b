"""Filling a model's store, and searching many pictures with its help."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from tqdm import tqdm

from ...errors import DenseCapError, system_message
from ...everyday.retriever.shortlist import Sketch
from ...io.files import digest_of_file
from ...io.listing import OnError, Siblings
from ...io.video import is_video
from ...modeling import CaptioningRCNN
from .. import sources
from ..runner import Sample
from ..search import Candidates, Hit, Query, best_hits, find_candidates, join
from ..sources import Input, fail
from . import erasing
from .access import Access
from .files import File
from .survey import Survey

logger = logging.getLogger(__name__)

# Among more photos than this, or than so many for each hit asked for, only that many are scored.
SHORTLIST, SHORTLIST_PER_HIT = 1000, 20

# Takes photos' files, and yields for each in turn its candidates or why it cannot be read.
Encode = Callable[[Iterable[Path]], Iterator[Candidates | DenseCapError]]


class Library:
    """Indexes and searches photos with one model. Each call opens the store anew."""

    def __init__(self, model: CaptioningRCNN, cfg: CfgNode, file: Path) -> None:
        self.model, self.cfg, self.file = model, cfg, file

    def survey(
        self, inputs: Input | Iterable[Input | Siblings], on_error: OnError = fail
    ) -> Survey:
        """List the inputs, and find out which of them are still to be indexed."""
        with closing(Access(self.file, is_optional=True)) as access:
            return access.survey(inputs, on_error)

    def add(
        self, paths: Iterable[Path], on_error: OnError = fail, encode: Encode | None = None
    ) -> int:
        """Store these photos, and return how many were stored. Raise if the store is unwritable.

        `encode` replaces the method of that name. It may read ahead, as several processes do.
        """
        count, waiting = 0, list[tuple[int, File, Path]]()

        def unknown(access: Access) -> Iterator[Path]:
            nonlocal count
            for path in paths:
                try:
                    photo, file = _identify(path)
                except OSError as error:
                    on_error(DenseCapError(system_message(error, path)))
                    continue
                if access.link(photo, file):
                    count += 1
                else:
                    waiting.append((photo, file, path))
                    yield path

        with closing(Access(self.file, is_optional=False)) as access:
            for outcome in (encode or self.encode)(unknown(access)):
                photo, file, path = waiting.pop(0)
                if isinstance(outcome, DenseCapError):
                    on_error(outcome)
                elif _is_unchanged(file):
                    self._put(access, photo, file, outcome)
                    count += 1
                else:
                    on_error(DenseCapError(f"{path} changed while it was read. Index it again."))
        return count

    def index(
        self,
        inputs: Input | Iterable[Input],
        prune: bool = False,
        on_error: OnError = fail,
        progress: bool = False,
        encode: Encode | None = None,
    ) -> int:
        """Do the work of `DenseCaptioner.index`. `encode` is as in `add`."""
        unlisted: list[DenseCapError] = []
        survey = self.survey(inputs, unlisted.append)
        for error in unlisted:
            on_error(error)
        if not all(isinstance(item, Path) for item in survey.others):
            raise DenseCapError("Only files can be indexed. Give paths, folders or globs.")
        if survey.others:
            logger.warning(
                "Videos and animations are not indexed: %d, such as %s. A search runs the model on "
                "all their frames, unless you add --indexed-only.",
                len(survey.others),
                survey.others[0],
            )
        if prune and not unlisted:
            erasing.delete_other_stores(self.file)  # This comes first, as the disk may be full.
        total = survey.stored + len(survey.missing)
        options = {"initial": survey.stored, "total": total, "disable": not (progress and total)}
        with tqdm(survey.missing, "Indexing", unit=" photos", **options) as paths:
            count = survey.stored + self.add(paths, on_error, encode)
        with closing(Access(self.file, is_optional=False)) as access, access.guarded():
            access.erase_deleted(survey)
            if prune and unlisted:
                raise DenseCapError(
                    "Nothing is pruned, since an input could not be listed. "
                    "Mount its drive, or leave it out to erase its photos."
                )
            if prune:
                erasing.erase_missing(access.store)
        return count

    def search(
        self,
        inputs: Input | Iterable[Input | Siblings],
        query: Query,
        indexed_only: bool = False,
        on_error: OnError = fail,
        progress: bool = False,
    ) -> list[Hit]:
        """Do the work of `DenseCaptioner.search`. A hit's `picture` is a path or a `Picture`."""
        with closing(Access(self.file, is_optional=True)) as access:
            survey = access.survey(inputs, on_error)
            photos = self._shortlist(access, query, survey.photos)
            items = list(survey.in_order(photos, with_rest=not indexed_only))
            with tqdm(items, unit=" pictures", delay=1, disable=not progress) as bar:
                hits = best_hits(self.model, query, self._candidates(access, bar, on_error))
            if survey.stored or survey.missing or self.file.exists():
                access.erase_deleted(survey, survey.missing_sizes if indexed_only else ())
        return hits

    def encode(self, paths: Iterable[Path]) -> Iterator[Candidates | DenseCapError]:
        """Run the model on each photo, and yield its candidates or why it cannot be read."""
        for path in paths:
            try:
                picture = sources.read_still(path, str(path))
            except DenseCapError as error:
                yield DenseCapError(str(error))  # The original's traceback holds on to pixels.
            else:
                yield self.candidates_of(picture)

    def candidates_of(self, picture: sources.Picture) -> Candidates:
        sample = Sample(self.cfg, picture)
        return find_candidates(self.model, sample, self.cfg.MODEL.DENSECAP.SEARCH)

    def _shortlist(self, access: Access, query: Query, photos: set[int]) -> Collection[int]:
        """Return those of the stored photos that are worth scoring."""
        count = max(SHORTLIST, SHORTLIST_PER_HIT * query.top_k)
        if self.model.shortlist and len(photos) > count:
            with access.guarded():
                return self.model.shortlist.draw(access.store, query.phrase, photos, count)
        return photos

    def _candidates(
        self, access: Access, items: Iterable[tuple[Any, int | None]], on_error: OnError
    ) -> Iterator[tuple[Any, Candidates]]:
        for item, photo in items:
            if photo is not None and (found := access.get(photo)):
                yield item, found
            elif not isinstance(item, Path) or is_video(item):
                yield from ((p, self.candidates_of(p)) for p in sources.read([item], 1, on_error))
            elif found := self._index_one(access, item, on_error):
                yield item, found

    def _index_one(self, access: Access, path: Path, on_error: OnError) -> Candidates | None:
        """Return a photo's candidates, and store them if that is possible."""
        try:
            photo, file = _identify(path)
        except OSError as error:
            on_error(DenseCapError(system_message(error, path)))
            return None
        if found := access.get(photo):
            access.link(photo, file)
            return found
        (outcome,) = self.encode([path])
        if isinstance(outcome, DenseCapError):
            on_error(outcome)
            return None
        if _is_unchanged(file):
            self._put(access, photo, file, outcome)
        return outcome

    def _put(self, access: Access, photo: int, file: File, candidates: Candidates) -> None:
        sketch = None
        if shortlist := self.model.shortlist:
            sketch = Sketch.of_tiles(shortlist.sketch(join(self.model, [candidates])))
        with access.guarded():
            access.store.put(photo, file, candidates, sketch)


def _identify(path: Path) -> tuple[int, File]:
    """Return the number by which the store knows a file's bytes, and the file's present state."""
    file = File.at(path)
    return int(digest_of_file(path), 16) >> 1, file


def _is_unchanged(file: File) -> bool:
    with suppress(OSError):
        return File.at(file.path).revision == file.revision
    return False
