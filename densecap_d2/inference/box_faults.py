"""Checking a user's boxes against their picture, since a model would caption even invalid ones.

Boxes are x1, y1, x2, y2 in the picture's pixels.
"""

import logging

import numpy as np

from ..errors import DenseCapError
from ..structures import Regions

logger = logging.getLogger(__name__)

_SLACK = 1  # A box may pass an edge by this many pixels without a warning, to allow for rounding.

Size = tuple[int, int]  # Width and height.


def check_boxes(boxes: np.ndarray, size: Size, picture: object, kind: str = "box") -> None:
    """Raise if any box is empty, lies outside the picture, or seems to be in fractions of it.

    Args:
        boxes: (R, 4).
        size: the picture's width and height.
        picture: the picture's name, for the message.
        kind: the word that the message uses for a box.
    """
    for cause, faulty in _faults(boxes, size).items():
        if faulty.any():
            raise DenseCapError(_message(boxes[faulty], size, picture, kind, cause))


def cover_something(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Return a mask of the boxes (R, 4) that `check_boxes` accepts."""
    return ~np.logical_or.reduce(list(_faults(boxes, size).values()))


def usable_objects(objects: Regions, size: Size, picture: object) -> Regions:
    """Drop the context objects that `check_boxes` refuses, with a warning. Raise if most are such.

    A few are tolerated, since detectors leave such boxes at a picture's edge, and context objects
    are not captioned.
    """
    usable = cover_something(objects.boxes, size)
    try:
        check_boxes(objects.boxes, size, picture, "object")
    except DenseCapError as error:
        if usable.mean() < 0.5:
            raise
        logger.warning("%s It is left out.", error)
    return objects.select(usable)


def warn_of_overhang(boxes: np.ndarray, size: Size, picture: object) -> None:
    """Warn if any boxes (R, 4) reach past the picture's edge, a sign of a wrong box format."""
    crossing = ((boxes[:, :2] < -_SLACK) | (boxes[:, 2:] - _SLACK > size)).any(axis=1)
    if crossing.any():
        cause = "lies partly outside it. Only the part inside is described"
        logger.warning("%s", _message(boxes[crossing], size, picture, "box", cause))


def _faults(boxes: np.ndarray, size: Size) -> dict[str, np.ndarray]:
    """Map the message for each kind of invalid box to a mask (R,) of the boxes of that kind."""
    start, end = boxes[:, :2], boxes[:, 2:]
    fractions = ((np.abs(start) <= 1) & (end - start <= 1)).all(axis=1) & (max(size) > 2)
    return {
        "has no size. Give it a width and a height above 0": (end <= start).any(axis=1),
        "seems to be in fractions. Multiply them by the width and the height": fractions,
        "lies outside it. Give pixels of the upright picture, from its top left corner": (
            ((start >= size) | (end <= 0)).any(axis=1)
        ),
    }


def _message(boxes: np.ndarray, size: Size, picture: object, kind: str, cause: str) -> str:
    corners = "from ({:g}, {:g}) to ({:g}, {:g})".format(*boxes[0])
    others = f" The same goes for {len(boxes) - 1} more." * (len(boxes) > 1)
    return f"{picture} is {size[0]} x {size[1]} pixels, and the {kind} {corners} {cause}.{others}"
