"""A picture's colours as a feature map. A vision transformer's features keep little of them."""

import colorsys
from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

_HUES = (0, 20, 40, 60, 100, 150, 190, 220, 270, 330)  # Degrees: closer where names are.
_SHADES = ((0.85, 0.9), (0.35, 0.9), (0.75, 0.4))  # Saturation and value: vivid, pale and dark.
_GREYS = (0.05, 0.2, 0.4, 0.6, 0.8, 0.97)


class ColourMap(nn.Module):
    """Measures, for each cell of 8 x 8 pixels, how much of it has each colour of a palette."""

    palette: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, *, mean: Sequence[float], std: Sequence[float]) -> None:
        """`mean` and `std` are what the RGB input was normalised with."""
        super().__init__()
        colours = [colorsys.hsv_to_rgb(h / 360, s, v) for h in _HUES for s, v in _SHADES]
        palette = torch.tensor(colours + [(grey,) * 3 for grey in _GREYS])
        self.shape = ShapeSpec(channels=len(palette), stride=8)
        self.register_buffer("palette", _opponent(palette), persistent=False)
        self.register_buffer("mean", torch.tensor(mean) / 255, persistent=False)
        self.register_buffer("std", torch.tensor(std) / 255, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Turn normalised RGB images (N, 3, H, W) into maps (N, colours, H / 8, W / 8)."""
        pixels = _opponent(F.avg_pool2d(images, 4).permute(0, 2, 3, 1) * self.std + self.mean)
        # Minus the squared distance to each colour, but for a term that the softmax cancels.
        with torch.autocast(images.device.type, enabled=False):  # The softmax magnifies rounding.
            nearness = 2 * pixels @ self.palette.T - self.palette.square().sum(dim=1)
        shares = (40 * nearness).softmax(dim=3).permute(0, 3, 1, 2)
        return 8 * F.avg_pool2d(shares, 2)  # On a par with the other features.


def _opponent(rgb: Tensor) -> Tensor:
    """Convert RGB to lightness, red minus green, and yellow minus blue.

    The last two are divided by the lightness, so that shade changes them little.
    """
    red, green, blue = rgb.unbind(dim=-1)
    lightness = rgb.mean(dim=-1)
    scale = 0.7 / (lightness + 0.3)
    return torch.stack([lightness, (red - green) * scale, ((red + green) / 2 - blue) * scale], -1)
