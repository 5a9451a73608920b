"""Which colour words a box's pixels bear out."""

import numpy as np
from matplotlib.colors import rgb_to_hsv

COLOURS = "black gray white tan brown pink red orange yellow green blue purple".split()  # noqa: SIM905
# Each colour word, and the colour that it needs.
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
    """Return each pixel's index (H, W) in COLOURS, by the first rule that holds."""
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
    """Return each colour's share of the middle of the box, where there is least background."""
    margin = 0.15 * (box[2:] - box[:2])
    x1, y1 = np.floor(box[:2] + margin).astype(int).clip(0)
    x2, y2 = np.ceil(box[2:] - margin).astype(int)
    counts = np.bincount(named[y1:y2, x1:x2].ravel(), minlength=len(COLOURS))
    return dict(zip(COLOURS, (counts / counts.sum().clip(1)).tolist(), strict=True))
