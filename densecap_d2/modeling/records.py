"""Helpers for records: named tuples whose tensors each have one row for each region.

A record's field may also be None, or another record.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from detectron2.layers import cat
from torch import Tensor

Record = TypeVar("Record")


def map_tensors(function: Callable[..., Tensor], first: Record, *others: Any) -> Record:
    """Return a record whose fields are `function` of the given records' corresponding tensors."""
    if isinstance(first, tuple):
        fields = zip(first, *others, strict=True)
        return type(first)(*(map_tensors(function, *values) for values in fields))
    return first if first is None else function(first, *others)  # type: ignore[return-value]


def select(record: Record, rows: Tensor | slice) -> Record:
    """Return the rows that these indices, this mask or this slice select."""
    return map_tensors(lambda values: values[rows], record)


def concatenate(records: Sequence[Record]) -> Record:
    """Join the rows of several records of one type."""
    return map_tensors(lambda *values: cat(values), *records)


def zeros_like(record: Record, count: int) -> Record:
    """Return a record of the same shapes, but with `count` rows of zeros."""
    return map_tensors(lambda values: values.new_zeros(count, *values.shape[1:]), record)
