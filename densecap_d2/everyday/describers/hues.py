"""Ruling out the colours that a box's pixels do not have.

A language model leans on what is usual, and calls the sky blue in a black-and-white photo.
"""

import math

import numpy as np
from PIL import Image

from ..language_model import Box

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
_LEAST_SATURATION, _LEAST_VALUE = 0.15, 0.1  # A paler or darker pixel has no hue.
_DARKEST_WHITE, _LIGHTEST_BLACK = 0.6, 0.3


def missing_colours(picture: Image.Image, box: Box, least: float) -> set[str]:
    """Return the colours that cover less than the share `least` of a box in an RGB picture.

    Black and white go by brightness alone, since light can tint them. Gray is never missing.
    """
    x1, y1, x2, y2 = box
    whole_pixels = math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)
    pixels = np.array(picture.crop(whole_pixels).resize((32, 32)).convert("HSV")) / 255
    hue, saturation, value = pixels.reshape(-1, 3).T
    has_hue = (saturation > _LEAST_SATURATION) & (value > _LEAST_VALUE)
    fits = {
        colour: has_hue & ((360 * hue - first) % 360 <= (last - first) % 360)
        for colour, (first, last) in _HUES.items()
    }
    fits |= {"white": value > _DARKEST_WHITE, "black": value < _LIGHTEST_BLACK}
    return {colour for colour, own in fits.items() if own.mean() < least}
