"""Passing scores between the overlapping boxes of each picture."""

from functools import cached_property

import torch
from torch import Tensor

from ...modeling.decoders.base import Candidates
from ..geometry import containment

_INSIDE = 0.8  # A box is a part of another if this share of it lies in that one.


class Neighbours:
    """Relates each of R boxes, from any number of pictures, to the boxes of its own picture."""

    def __init__(self, candidates: Candidates) -> None:
        self._boxes, self._pictures = candidates.boxes, candidates.pictures
        # A picture's first region is the whole picture.
        self.is_whole = is_first(self._pictures)

    def best_part(self, values: Tensor) -> Tensor:
        """Give each box the highest of the values (R,) of itself and of the boxes inside it."""
        own, other, _, of_other = self._pairs
        is_part = (of_other > _INSIDE) & ~self.is_whole[own]
        return values.scatter_reduce(0, own[is_part], values[other[is_part]], "amax")

    def best_nearby(self, scores: Tensor, apart: float = 0.0, elsewhere: bool = False) -> Tensor:
        """Give each box the best score among the boxes that overlap it.

        Args:
            scores: (R,), from 0 to 1.
            apart: the factor on the score of a box that does not overlap. It rises to 1 where half
                of the smaller box lies in the other.
            elsewhere: whether to pass over the box itself, and its near copies.
        """
        own, other, of_own, of_other = self._pairs
        weights = (2 * of_own.maximum(of_other)).clamp(apart, 1)
        if elsewhere:
            weights = weights * (of_own.minimum(of_other) < _INSIDE)
        return torch.zeros_like(scores).scatter_reduce(0, own, weights * scores[other], "amax")

    @cached_property
    def _pairs(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The two rows of each pair in a picture, and the share of each that lies in the other."""
        own, other = (self._pictures[:, None] == self._pictures).nonzero(as_tuple=True)
        of_own, of_other = containment(self._boxes[own], self._boxes[other, None])
        return own, other, of_own[:, 0], of_other[:, 0]


def is_first(pictures: Tensor) -> Tensor:
    """Mark each picture's first row, given the rising index (R,) of each row's picture."""
    return pictures.diff(prepend=pictures.new_tensor([-1])) != 0
