"""Finding boxes that are wrong, or written in another convention."""

from collections.abc import Sequence

import numpy as np

from ...structures import ImageId, to_bbox
from .report import Report

_CONVENTION = "Write boxes as x, y, width, height in pixels, from the top left corner."
_ROUNDING = 0.02  # How far x + width can pass the edge when each is rounded to two decimals.
# Thresholds on the log-odds that boxes are in pixels rather than thousandths.
_SURE_OF_PIXELS, _SURE_OF_THOUSANDTHS = 2, -7


def are_thousandths(boxes: np.ndarray, sizes: np.ndarray) -> bool | None:
    """Guess whether box coordinates are thousandths of the picture's size, or pixels.

    Args:
        boxes: An array (R, 4) of x1, y1, x2, y2.
        sizes: An array (R, 2) with the width and height of each box's picture.

    Returns:
        True for thousandths, False for pixels, or None if both are plausible, as for a few boxes in
        pictures of about 1,000 pixels a side.
    """
    ends = boxes[:, 2:]
    if (ends > 1000).any(axis=1).mean() > 0.02:
        return False
    # The margin allows for pixel coordinates in a slightly enlarged copy, as a model may give.
    if (ends > 1.05 * sizes + 14).any(axis=1).mean() > 0.1:
        return True
    # In small pictures, thousandths would seldom all lie inside. In large pictures, pixel
    # coordinates would seldom all stay below 1,000.
    odds = np.log(1000 / sizes).sum()
    return False if odds > _SURE_OF_PIXELS else True if odds < _SURE_OF_THOUSANDTHS else None


def check_boxes(
    boxes: np.ndarray, ids: Sequence[ImageId], sizes: np.ndarray, counts: np.ndarray, report: Report
) -> str | None:
    """Add suspicious boxes to `report`, and detect a wrong coordinate convention.

    Boxes that look normalised to 0..1 are zeroed in place, so that every filter drops them.

    Args:
        boxes: An array (R, 4) of x1, y1, x2, y2, ordered by image.
        ids: The ids of the N images.
        sizes: An array (N, 2) of their widths and heights, which are 0 if unknown.
        counts: An array (N,) of their numbers of boxes.

    Returns:
        An error message if the dataset as a whole seems to use another convention, or else None.
    """
    owner = np.repeat(np.arange(len(ids), dtype=np.int32), counts)
    size = sizes.astype(np.float32)[owner]
    known = (size > 0).all(axis=1)
    start, end = boxes[:, :2], boxes[:, 2:]
    extent = end - start

    def note(reason: str, mask: np.ndarray) -> None:
        examples = (f"image {ids[owner[i]]}: {to_bbox(boxes[i])}" for i in np.flatnonzero(mask))
        report.add_many(reason, int(mask.sum()), examples)

    def in_whole_image(mask: np.ndarray) -> np.ndarray:
        return (np.bincount(owner[~mask], minlength=len(ids)) == 0)[owner]

    tiny = ((start >= 0) & (start <= 1) & (extent > 0) & (extent <= 1)).all(axis=1)
    normalised = tiny & (in_whole_image(tiny) | (extent < 1).all(axis=1))
    empty = ((extent <= 0) | (end <= 0)).any(axis=1) | (known & (start >= size).any(axis=1))
    crossing = known & ~empty & ((start < 0) | (end > size + _ROUNDING)).any(axis=1)
    # Find boxes that lie inside the image if read as x1, y1, x2, y2, but not as x, y, w, h.
    could_be_corners = ((extent > start) & (extent <= size + 1)).all(axis=1)
    corners = in_whole_image(could_be_corners) & (end > 1.05 * size).any(axis=1)

    note("boxes that look normalised to 0..1: dropped", normalised)
    note("boxes that are empty or outside the image: dropped", empty)
    note("boxes that look like corners x1, y1, x2, y2: clipped", corners)
    note(
        "boxes that cross the image's edge: clipped (the papers' configs drop them)",
        crossing & ~corners,
    )
    # Suspect percentages if all boxes end within 100 in much larger pictures, and some coordinates
    # are fractional.
    percents = (end <= 100.5).all() and (size.max(axis=1) >= 150).all() and (boxes % 1).any()
    percents &= len(boxes) >= 3 and not normalised.any()
    note("boxes that may be in percents: read as pixels", np.full(len(boxes), percents))
    boxes[normalised] = 0
    if percents and len(boxes) >= 10 and (size >= 200).all():
        return f"the boxes look like percents of the picture's size. {_CONVENTION}"
    if normalised.mean() > 0.5:
        return f"most boxes look normalised to 0..1. {_CONVENTION}"
    if corners.sum() >= 2 and corners.mean() > 0.2 and could_be_corners[known].mean() > 0.95:
        return f"the boxes look like corners x1, y1, x2, y2. {_CONVENTION}"
    return None
