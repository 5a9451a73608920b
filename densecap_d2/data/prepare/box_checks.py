"""Finding boxes that are wrong, or written in another convention."""

from collections.abc import Sequence

import numpy as np

from ...structures import ImageId, to_bbox
from .report import Report

_CONVENTION = "Write boxes as x, y, width, height in pixels, from the top left corner."
_SURE_OF_PIXELS, _SURE_OF_THOUSANDTHS = 2, -7  # Logarithms of the odds for pixels.


def are_thousandths(boxes: np.ndarray, sizes: np.ndarray) -> bool | None:
    """Tell whether corners (R, 4) in pictures of these sizes (R, 2) are thousandths or pixels.

    Returns None if both are plausible, as for a few boxes in pictures of about 1,000 pixels.
    """
    ends = boxes[:, 2:]
    if (ends > 1000).any(axis=1).mean() > 0.02:
        return False
    # A model's pixels may be those of a slightly larger copy.
    if (ends > 1.05 * sizes + 14).any(axis=1).mean() > 0.1:
        return True
    # Thousandths would seldom all fit small pictures, and pixels of large ones would pass 1,000.
    odds = np.log(1000 / sizes).sum()
    return False if odds > _SURE_OF_PIXELS else True if odds < _SURE_OF_THOUSANDTHS else None


def check_boxes(
    boxes: np.ndarray, ids: Sequence[ImageId], sizes: np.ndarray, counts: np.ndarray, report: Report
) -> str | None:
    """Report on the boxes (R, 4) of images with these ids, sizes (N, 2) and numbers of boxes (N,).

    Boxes that look normalised are emptied in place, so that every filter drops them. Returns a
    message if the dataset as a whole follows another convention.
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
    crossing = known & ~empty & ((start < 0) | (end > size)).any(axis=1)
    # Read as x1, y1, x2, y2 these would fit the image, and read as they should be they do not.
    could_be_corners = ((extent > start) & (extent <= size + 1)).all(axis=1)
    corners = in_whole_image(could_be_corners) & (end > 1.05 * size).any(axis=1)

    note("boxes that look normalised to 0..1: dropped", normalised)
    note("boxes that are empty or outside the image: dropped", empty)
    note("boxes that look like corners x1, y1, x2, y2: clipped", corners)
    note(
        "boxes that cross the image's edge: clipped (the papers' configs drop them)",
        crossing & ~corners,
    )
    # Percents all end within 100, in much larger pictures, and not all on whole numbers.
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
