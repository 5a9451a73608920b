"""Choosing a model's store, by only those things that change the stored values."""

from functools import cache
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ...config import Kind, keys_of
from ...io.cache import user_folder
from ...io.files import digest
from ...io.identity import identity_or_none, revision_of
from ...settings.reading import default_config, flatten, matches
from .store import FORMAT

_IRRELEVANT = (
    Kind.NOT_STORED | Kind.TRAINING | Kind.AT_START | Kind.HOUSEKEEPING | Kind.READ_BY_COMMAND
)


class Location:
    """Remembers the weights and the config that a model was built from, to name its store."""

    def __init__(self, cfg: CfgNode) -> None:
        self._settings = dict(flatten(cfg))
        self._weights = Path(cfg.MODEL.WEIGHTS).resolve()
        self._revision = revision_of(self._weights.stat())
        self._identity: object = None

    def file(self, cfg: CfgNode) -> Path:
        """Return the store's file. `cfg` has today's values of the keys read for each picture."""
        live = keys_of(Kind.READ_EACH_CALL)
        changed = {k: v for k, v in flatten(cfg) if v != self._settings.get(k) and matches(k, live)}
        # Default values are left out, so that a release can add keys without a rebuild.
        settings = [
            (key, value)
            for key, value in sorted((self._settings | changed).items())
            if value != _defaults().get(key) and _changes_stored_values(key, cfg)
        ]
        name = digest(FORMAT, self._identity_of_weights(), settings)
        return user_folder() / f"library-{name}.sqlite"

    def _identity_of_weights(self) -> object:
        """Return the hash of the weights or, if their file has changed since, what it was then."""
        if self._identity is None:
            identity = identity_or_none(self._weights)
            is_same = identity and revision_of(self._weights.stat()) == self._revision
            self._identity = identity if is_same else (str(self._weights), self._revision)
        return self._identity


def _changes_stored_values(key: str, cfg: CfgNode) -> bool:
    """Tell whether a key does. The device only changes rounding, so a GPU can index for a CPU."""
    return cfg.MODEL.DEVICE != "cpu" if key == "TEST.PRECISION" else not _is_irrelevant(key)


@cache
def _is_irrelevant(key: str) -> bool:
    return matches(key, keys_of(_IRRELEVANT))


@cache
def _defaults() -> dict[str, Any]:
    return dict(flatten(default_config()))
