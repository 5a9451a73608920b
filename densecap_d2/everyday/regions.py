"""What a finder hands to a describer."""

from typing import NamedTuple

from torch import Tensor

from ..modeling.decoders import RegionCodes


class Objects(NamedTuple):
    """The K named context objects of each of several images, or of each region's image."""

    boxes: Tensor  # (..., K, 4)
    names: Tensor  # (..., K)
    scores: Tensor  # (..., K): the probability that box and name are right, and 0 for padding
    hints: Tensor  # (..., K, D), or (..., K, 0) if the encoder gives none


class Named(NamedTuple):
    """R boxes with their class names."""

    boxes: Tensor  # (R, 4)
    codes: RegionCodes
    names: Tensor  # (R,): each name's index. In training it is the true name's, or -1 for none.
    certainty: Tensor  # (R,): the probability that the name is right
    embedding: Tensor  # (R, C): SigLIP's embedding, less the mean region's, as a unit vector
    freedom: Tensor  # (R, 1): the share of its predicted offsets by which a box may be moved
    # A finder sets one of these two, which tell what else a caption may mention.
    objects: Objects | None = None
    doubts: Tensor | None = None  # (R, names): the penalty for mentioning each name
    hues: Tensor | None = None  # (R, colours): the result of `colour_shares`, if it was measured

    @property
    def code(self) -> Tensor:
        return self.codes.code

    @property
    def context(self) -> Tensor:
        return self.codes.context
