"""Strings as a field of `Instances`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, overload

import numpy as np


class Captions(Sequence[str]):
    """One string for each region.

    An integer index gives a string. A slice, a mask or a list of indices, in Python, NumPy or
    PyTorch, gives `Captions`. `Instances` indexes its fields in all these ways, which neither a
    list nor an array supports.
    """

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts = tuple(texts)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: Any) -> "Captions": ...
    def __getitem__(self, index: Any) -> "str | Captions":
        if hasattr(index, "tolist"):  # A tensor on any device, or an array.
            index = index.tolist()
        if isinstance(index, int):
            return self._texts[index]
        return Captions(self._texts[i] for i in np.arange(len(self))[index])

    def __len__(self) -> int:
        return len(self._texts)

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Captions | list | tuple) and self._texts == tuple(other)

    def __repr__(self) -> str:
        return f"Captions({list(self)})"

    def tolist(self) -> list[str]:
        return list(self)

    @classmethod
    def cat(cls, parts: Iterable["Captions"]) -> "Captions":
        return cls(chain.from_iterable(parts))
