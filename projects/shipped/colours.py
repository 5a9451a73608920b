"""Measures the colours of a box's pixels, to check which colour words are true of the box."""

import numpy as np
from matplotlib.colors import rgb_to_hsv

COLOURS = "black gray white tan brown pink red orange yellow green blue purple".split()  # noqa: SIM905
# Maps each colour word to the entry of COLOURS that a box must show for the word to be true.
COLOUR_WORDS = {colour: colour for colour in COLOURS} | {
    "beige": "tan",
    "dark": "black",
    "gold": "yellow",
    "grey": "gray",
    "maroon": "red",
    "silver": "gray",
    "teal": "blue",
}


def name_pixels(bgr: np.ndarray) -> np.ndarray:
    """Classify each pixel of an image (H, W, 3) by HSV rules, as indices (H, W) into COLOURS."""
    hue, saturation, value = rgb_to_hsv(bgr[:, :, ::-1] / 255).transpose(2, 0, 1)
    hue = hue * 360
    reddish, warm = (hue < 12) | (hue > 335), (hue >= 12) & (hue < 65)
    faint = saturation < np.where(warm, 0.25, 0.17)
    rules = [
        (value < 0.18) | ((value < 0.3) & (saturation < 0.4)),
        faint & (value < 0.66),
        faint,
        warm & (saturation < 0.45) & (value > 0.62),
        (warm & ((saturation < 0.55) | (value < 0.62)))
        | (reddish & (saturation < 0.45) & (value < 0.6)),
        (reddish & (saturation < 0.45)) | ((hue > 305) & (hue <= 335)),
        reddish,
        hue < 40,
        hue < 65,
        hue < 170,
        hue < 255,
    ]
    return np.select(rules, range(len(rules)), default=len(rules))


def shares(named: np.ndarray, box: np.ndarray) -> dict[str, float]:
    """Return the fraction of the box's pixels that has each colour.

    `named` is the image's result from `name_pixels`. Only the middle of the box counts, since it
    has the least background.
    """
    margin = 0.15 * (box[2:] - box[:2])
    x1, y1 = np.floor(box[:2] + margin).astype(int).clip(0)
    x2, y2 = np.ceil(box[2:] - margin).astype(int)
    counts = np.bincount(named[y1:y2, x1:x2].ravel(), minlength=len(COLOURS))
    return dict(zip(COLOURS, (counts / counts.sum().clip(1)).tolist(), strict=True))
