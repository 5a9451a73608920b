"""A feature map of an image's colours, which a vision transformer's features mostly discard."""

import colorsys
from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

_HUES = (0, 20, 40, 60, 100, 150, 190, 220, 270, 330)  # In degrees, denser from red to yellow.
_SHADES = ((0.85, 0.9), (0.35, 0.9), (0.75, 0.4))  # Saturation and value: vivid, pale and dark.
_GREYS = (0.05, 0.2, 0.4, 0.6, 0.8, 0.97)


class ColourMap(nn.Module):
    """Computes a soft histogram over a fixed colour palette for each cell of 8 x 8 pixels."""

    palette: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, *, mean: Sequence[float], std: Sequence[float]) -> None:
        """Build the palette. `mean` and `std` (0 to 255) are the RGB input's normalisation."""
        super().__init__()
        colours = [colorsys.hsv_to_rgb(h / 360, s, v) for h in _HUES for s, v in _SHADES]
        palette = torch.tensor(colours + [(grey,) * 3 for grey in _GREYS])
        self.shape = ShapeSpec(channels=len(palette), stride=8)
        self.register_buffer("palette", _opponent(palette), persistent=False)
        self.register_buffer("mean", torch.tensor(mean) / 255, persistent=False)
        self.register_buffer("std", torch.tensor(std) / 255, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Compute the colour histograms of a batch.

        Args:
            images: (N, 3, H, W), normalised RGB.

        Returns:
            (N, colours, H / 8, W / 8). The values of each cell sum to 8.
        """
        pixels = _opponent(F.avg_pool2d(images, 4).permute(0, 2, 3, 1) * self.std + self.mean)
        # This is the negative squared distance to each colour, up to a term that softmax cancels.
        with torch.autocast(images.device.type, enabled=False):  # The softmax magnifies rounding.
            nearness = 2 * pixels @ self.palette.T - self.palette.square().sum(dim=1)
        shares = (40 * nearness).softmax(dim=3).permute(0, 3, 1, 2)
        return 8 * F.avg_pool2d(shares, 2)  # Scaled to the magnitude of the other features.


def _opponent(rgb: Tensor) -> Tensor:
    """Convert RGB to lightness, red minus green, and yellow minus blue.

    The last two are divided by the lightness, so that shade changes them little.
    """
    red, green, blue = rgb.unbind(dim=-1)
    lightness = rgb.mean(dim=-1)
    scale = 0.7 / (lightness + 0.3)
    return torch.stack([lightness, (red - green) * scale, ((red + green) / 2 - blue) * scale], -1)
