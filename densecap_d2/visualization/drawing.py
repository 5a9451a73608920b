"""Drawings at a size that suits a screen."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import DenseCapError
from ..io.files import atomic_write
from ..io.overwriting import publish
from .visualizer import DenseCapVisualizer

# The limits of a drawing's long side: room for captions on a small picture, speed on a large one.
MIN_SIDE, MAX_SIDE = 720, 2048
# A long picture is not shrunk below this breadth, unless it would be too long for a WebP file.
MIN_BREADTH, MAX_LENGTH = 640, 16_000


def draw(
    bgr: np.ndarray,
    boxes: Any,
    captions: Sequence[str],
    colours: Sequence[Any] | None = None,
    frame: tuple[int, int] | None = None,
) -> Image.Image:
    """Draw captioned boxes on a picture, resized to a long side between MIN_SIDE and MAX_SIDE.

    A panorama may stay longer, so that it has room for its captions.

    Args:
        bgr: the picture, uint8 (H, W, 3).
        boxes: (R, 4), as x1, y1, x2, y2.
        captions: one for each box.
        colours: a Matplotlib colour for each box. The default cycles through a palette.
        frame: the width and height that the boxes are measured in, if not those of `bgr`.

    Returns:
        The drawing, in RGB.
    """
    width, height = frame or bgr.shape[1::-1]
    scale = np.clip(max(width, height), MIN_SIDE, MAX_SIDE) / max(width, height)
    scale = max(scale, min(1, MIN_BREADTH / min(width, height), MAX_LENGTH / max(width, height)))
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    rgb = Image.fromarray(bgr[:, :, ::-1]).resize(size, Image.Resampling.BICUBIC)
    drawing = DenseCapVisualizer(np.asarray(rgb)).draw_regions(
        np.multiply(boxes, scale), captions, colours
    )
    return Image.fromarray(drawing.get_image())


def save(picture: Image.Image, path: str | os.PathLike) -> None:
    """Write the picture in the format that the path's ending names."""
    kind = Image.registered_extensions().get(Path(path).suffix.lower())
    if kind not in Image.SAVE:
        raise DenseCapError(f"{path}: cannot tell a picture format. End it in .jpg or .png.")
    with atomic_write(Path(path), publish) as file:
        picture.save(file, kind, **({"quality": 90} if kind in ("JPEG", "WEBP") else {}))
