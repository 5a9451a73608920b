"""Boxes with class names. This module needs PyTorch, so `structures` does not import it."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes
from torch import Tensor

NAME_BITS = 256


class NamedBoxes(Boxes):
    """`Boxes` that also store each box's class name, as the 256 bits of its SHA-256 hash.

    Each bit is -1 or 1. A linear layer can learn from the bits as from a one-hot class, and they
    need no fixed list of classes, so they work with any detector.
    """

    def __init__(self, tensor: Tensor, names: Tensor) -> None:
        super().__init__(tensor)
        self.names = names  # (K, NAME_BITS)

    def __getitem__(self, item: Any) -> "NamedBoxes":
        return NamedBoxes(super().__getitem__(item).tensor, self.names[item].view(-1, NAME_BITS))

    def to(self, device: torch.device) -> "NamedBoxes":
        return NamedBoxes(self.tensor.to(device), self.names.to(device))

    def clone(self) -> "NamedBoxes":
        return NamedBoxes(self.tensor.clone(), self.names.clone())

    @classmethod
    def cat(cls, boxes_list: list[Boxes]) -> Boxes:
        """Join boxes into plain `Boxes`, since some of them may have no names."""
        return Boxes.cat(boxes_list)


def with_names(boxes: Boxes, names: Sequence[str]) -> Boxes:
    """Return the boxes as `NamedBoxes` if every one has a name, and otherwise as they are."""
    if len(names) != len(boxes) or not all(names):
        return boxes
    spelt = (" ".join(name.split()).encode(errors="replace") for name in names)
    digests = b"".join(sha256(name).digest() for name in spelt)
    bits = torch.from_numpy(np.unpackbits(np.frombuffer(digests, np.uint8)))
    return NamedBoxes(boxes.tensor, 2.0 * bits.view(-1, NAME_BITS) - 1)
