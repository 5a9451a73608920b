"""How much boxes overlap. `others` is (K, 4) for all R boxes, or (R, K, 4) for each its own."""

from torch import Tensor


def sides(boxes: Tensor) -> Tensor:
    """Return the width and height (..., 2) of boxes (..., 4), which are never zero."""
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)


def overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the width and height (R, K, 2) of each pair's intersection. A gap is negative."""
    starts, ends = boxes[:, None, :2], boxes[:, None, 2:]
    return ends.minimum(others[..., 2:]) - starts.maximum(others[..., :2])


def containment(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Return the share (R, K) of each box that lies in each of the others, and the reverse."""
    shared = overlaps(boxes, others).clamp(min=0).prod(dim=2)
    return shared / sides(boxes).prod(dim=1)[:, None], shared / sides(others).prod(dim=-1)
