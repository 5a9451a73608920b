"""Measuring how much of a box has each colour.

Models lean on what is usual, and call a tree green in a black-and-white photo. The pixels do not.
"""

import torch
from torch import Tensor
from torchvision.ops import roi_align

from .lexicon import COLOURS

# The hues, in degrees, that can pass for each colour. They are wide, since light shifts them.
_HUES = {
    "blue": (165, 265),
    "brown": (340, 60),
    "gold": (20, 65),
    "green": (50, 190),
    "orange": (5, 45),
    "pink": (290, 25),
    "purple": (235, 345),
    "red": (330, 25),
    "tan": (10, 65),
    "yellow": (30, 75),
}
MEASURED = (*COLOURS, "gold", "silver", "tan")
_SAMPLES = 24  # A box is sampled at this many points across, and as many down.
_FOCUS = 3  # How fast a point's weight falls towards the box's edge, where the background is.


def colour_shares(bgr: Tensor, boxes: Tensor) -> Tensor:
    """Return the share (R, colours) of each box's pixels that can pass for each of `MEASURED`.

    Args:
        bgr: (3, H, W), a picture with values from 0 to 255.
        boxes: (R, 4), in that picture's pixels.
    """
    points = roi_align(bgr[None].float(), [boxes.float()], _SAMPLES, sampling_ratio=1, aligned=True)
    hue, saturation, value = _hsv(points.flatten(2) / 255)
    has_hue, is_pale = (saturation > 0.15) & (value > 0.1), saturation < 0.25
    fits = {colour: has_hue & _is_between(hue, *limits) for colour, limits in _HUES.items()} | {
        "black": value < 0.25,
        "gray": is_pale & (value > 0.15) & (value < 0.85),
        "silver": is_pale & (value > 0.3),
        "white": (saturation < 0.35) & (value > 0.6),
    }
    along = (-_FOCUS * torch.linspace(-1, 1, _SAMPLES, device=boxes.device) ** 2).softmax(dim=0)
    weights = (along[:, None] * along).flatten()
    return (torch.stack([fits[colour] for colour in MEASURED], dim=1) * weights).sum(dim=2)


def _hsv(bgr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Convert points (R, 3, P) to their hue in degrees, saturation and value, each (R, P)."""
    blue, green, red = bgr.unbind(dim=1)
    value = bgr.amax(dim=1)
    spread = (value - bgr.amin(dim=1)).clamp(min=1e-6)
    sixths = torch.where(value == green, 2 + (blue - red) / spread, 4 + (red - green) / spread)
    sixths = torch.where(value == red, (green - blue) / spread, sixths)
    return 60 * sixths + 360 * (sixths < 0), spread / value.clamp(min=1e-3), value


def _is_between(hue: Tensor, first: int, last: int) -> Tensor:
    """Tell which hues lie on the arc from `first` up to `last`, which may pass through 0."""
    return (hue >= first) & (hue <= last) if first < last else (hue >= first) | (hue <= last)
