"""How a backbone wants its pixels."""

from collections.abc import Sequence
from typing import NamedTuple


class Pixels(NamedTuple):
    """How a backbone's input is normalised: the order of channels, and values from 0 to 255."""

    order: str  # "BGR" or "RGB", which `mean` and `std` follow
    mean: Sequence[float]
    std: Sequence[float]

    @classmethod
    def from_unit_rgb(cls, mean: Sequence[float], std: Sequence[float]) -> "Pixels":
        """Convert a mean and deviation from the scale of 0 to 1 of timm and Hugging Face."""
        return cls("RGB", [255 * value for value in mean], [255 * value for value in std])
