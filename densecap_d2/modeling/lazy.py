"""Loading a frozen, pretrained network on first use."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch

T = TypeVar("T")

# Held while a frozen network is loaded or moved. There is one lock for all networks, because
# `transformers` imports its modules lazily, and fails if two threads make it do so at once.
LOADING = threading.RLock()


class loaded_once(Generic[T]):
    """Works as `functools.cached_property`, but is safe in threads and leaves its owner unchanged.

    The value is kept outside its owner, for as long as the owner lives. So it is neither pickled
    nor copied with it, and a copy in another process loads its own. Equal owners share one value.
    """

    def __init__(self, load: Callable[[Any], T]) -> None:
        self._load, self.__doc__ = load, load.__doc__
        self._values: WeakKeyDictionary[Any, T] = WeakKeyDictionary()

    def __get__(self, owner: Any, _: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        # Tensors that were made in inference mode could not be used in training later.
        with LOADING, torch.inference_mode(False), torch.no_grad():
            if owner not in self._values:
                self._values[owner] = self._load(owner)
            return self._values[owner]
