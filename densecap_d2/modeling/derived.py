"""Tensors that follow from weights alone, and so are computed once for all predictions."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_derived = WeakIdKeyDictionary()


def derived(compute: Callable[[], Tensor], weight: Tensor, *others: Tensor) -> Tensor:
    """What `compute` gives, kept with `weight` until it or the others change."""
    version = [(w.data_ptr(), w.is_inference() or w._version) for w in (weight, *others)]
    entry = _derived.get(weight)
    if entry is None or entry[0] != version:
        with torch.no_grad(), torch.autocast(weight.device.type, enabled=False):
            entry = _derived[weight] = version, compute()
    return entry[1]


def forget_derived() -> None:
    """Fused optimisers and edits through `.data` change weights without raising their versions."""
    _derived.clear()
