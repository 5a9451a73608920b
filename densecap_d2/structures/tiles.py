"""Where a long picture, such as a panorama, is cut into tiles of a photo's usual shape."""

import numpy as np
from detectron2.config import CfgNode

from ..errors import DenseCapError

MAX_TILES = 32
MIN_BREADTH = (
    16  # A picture with fewer pixels across is left whole, since tiles would show nothing.
)


def tile_boxes(size: tuple[int, int], options: CfgNode) -> np.ndarray:
    """Lay overlapping tiles of one size along a picture, from the left or from the top.

    Args:
        size: the picture's height and width.
        options: the config's MODEL.DENSECAP.TILES.

    Returns:
        At most MAX_TILES boxes (T, 4), as x1, y1, x2, y2 in whole pixels. A picture that is not
        long gets one box, around all of it.
    """
    if not (min(options.ASPECT, options.FROM_ASPECT) >= 1 and 0 < options.OVERLAP <= 0.5):
        raise DenseCapError(
            "MODEL.DENSECAP.TILES cannot cut a picture. Set its ASPECT and FROM_ASPECT to 1 or "
            "more, and its OVERLAP above 0 and at most 0.5."
        )
    (height, width), (breadth, length) = size, sorted(size)
    if length <= options.FROM_ASPECT * breadth or breadth < MIN_BREADTH:
        return np.array([[0, 0, width, height]])
    stride = 1 - options.OVERLAP  # In tiles' lengths.
    steps = np.clip(round((length / breadth / options.ASPECT - 1) / stride), 1, MAX_TILES - 1)
    span = round(length / (1 + steps * stride))
    starts = np.linspace(0, length - span, steps + 1).round().astype(int)
    boxes = np.array([[start, 0, start + span, breadth] for start in starts])
    return boxes if width > height else boxes[:, [1, 0, 3, 2]]


def draw_tile(tiles: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draw one of the tiles (T, 4) at random to train on, by how many of the boxes (R, 4) it shows.

    A tile shows a box if it holds over half as much of it as the tile that holds the most.

    Returns:
        The tile (4,), and a mask (R,) of the boxes that it shows.
    """
    starts, ends = tiles[:, None, :2], tiles[:, None, 2:]
    held = (np.minimum(ends, boxes[:, 2:]) - np.maximum(starts, boxes[:, :2])).clip(0).prod(axis=2)
    shows = held > held.max(axis=0) / 2
    weights = shows.sum(axis=1) + 1e-6
    tile = np.random.choice(len(tiles), p=weights / weights.sum())
    return tiles[tile], shows[tile]
