"""The pixel normalisation that a backbone expects."""

from collections.abc import Sequence
from typing import NamedTuple


class Pixels(NamedTuple):
    """A backbone's channel order, and its pixel mean and std on the scale of 0 to 255."""

    order: str  # "BGR" or "RGB", which `mean` and `std` follow
    mean: Sequence[float]
    std: Sequence[float]

    @classmethod
    def from_unit_rgb(cls, mean: Sequence[float], std: Sequence[float]) -> "Pixels":
        """Convert an RGB mean and std on the scale of 0 to 1, which timm and Hugging Face use."""
        return cls("RGB", [255 * value for value in mean], [255 * value for value in std])
