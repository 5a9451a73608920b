"""Keeping each photo's search candidates, so that only the first search runs the backbone."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from safetensors.numpy import load, save

from ..io.cache import DiskCache, user_folder
from ..io.files import digest
from ..io.identity import identity_of
from .search import Candidates

FORMAT = 8


class RegionCache:
    """Caches one model's search candidates on disk, keyed by a hash of each photo's bytes."""

    def __init__(self, model_identity: object) -> None:
        self._cache = DiskCache(user_folder() / f"regions-{digest(FORMAT, model_identity)}.sqlite")

    def get(self, path: Path, compute: Callable[[], Candidates | None]) -> Candidates | None:
        """Return the photo's candidates, which are computed only if it is new or has changed."""
        try:
            key = identity_of(path)
        except OSError:
            return compute()  # `compute` reports why the file cannot be read.
        if stored := self._cache.get(key, source=path):
            return load(stored)
        if candidates := compute():
            self._cache.put(key, save(candidates), source=path)
        return candidates

    def close(self) -> None:
        """Close this cache, and erase the entries of deleted photos from every model's cache."""
        self._cache.close()
        for file in user_folder().glob("regions-*.sqlite"):
            with closing(DiskCache(file, quiet=True)) as cache:
                cache.erase_orphans()
