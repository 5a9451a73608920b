"""Chooses the context object that a caption mentions, like the table in "a cup on the table"."""

import torch
from torch import Tensor, nn

LAYOUT = 9  # The number of features that describe an object's position relative to a region.
_HIDDEN = 96


def intersections(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Measure how much two sets of boxes contain each other.

    Args:
        boxes: (R, 4).
        others: (K, 4).

    Returns:
        Two tensors (R, K): each pair's intersection divided by the area of the box from `boxes`,
        and divided by the area of the box from `others`.
    """
    shared = _overlaps(boxes, others).clamp(min=0).prod(dim=2)
    return shared / _sides(boxes).prod(dim=1)[:, None], shared / _sides(others).prod(dim=1)


def layout(boxes: Tensor, objects: Tensor) -> Tensor:
    """Describe the position and size of each object relative to each region.

    Args:
        boxes: (R, 4), the regions.
        objects: (K, 4), the context objects of the same image.

    Returns:
        (R, K, LAYOUT), scaled and clamped to [-4, 4]. The features are the two `intersections`
        (0, 1), the log size ratio (2), the horizontal distance (3), the vertical offsets of the
        top, bottom and centre (4 to 6), and the gap between the boxes (7, 8).
    """
    own, their = _sides(boxes)[:, None], _sides(objects)[None]
    x1, y1, x2, y2 = (objects[None] - boxes[:, None]).unbind(dim=2)
    width, height = (own + their).unbind(dim=2)
    in_other, of_other = intersections(boxes, objects)
    gap = -_overlaps(boxes, objects).amin(dim=2) / own.amin(dim=2)
    values = [
        *(4 * share - 2 for share in (in_other, of_other)),
        (their / own).log().sum(dim=2) / 2,
        2 * (x1 + x2).abs() / width,
        *(4 * shift / height for shift in (y1, y2)),
        (10 * (y1 + y2) / height).tanh(),
        2 * gap.clamp(-0.25, 1.5),
        (20 * gap).tanh(),
    ]
    return torch.stack(values, dim=2).clamp(-4, 4)


def nearness(layouts: Tensor) -> Tensor:
    """Turn `layout` features into scores (R, K) that rise with overlap and fall with the gap."""
    return layouts[..., 0] + layouts[..., 1] - layouts[..., 7]


class MentionChooser(nn.Module):
    """Predicts which context object a region's caption mentions, if any."""

    def __init__(self, width: int) -> None:
        """Build the layers. `width` is C, the size of a class name's embedding."""
        super().__init__()
        self.subject = nn.Linear(width, _HIDDEN)
        self.other = nn.Linear(width, _HIDDEN)
        self.layout = nn.Linear(LAYOUT + 1, _HIDDEN)
        self.output = nn.Sequential(
            nn.ReLU(), nn.Linear(2 * _HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        )

    def forward(self, subjects: Tensor, others: Tensor, layouts: Tensor, scores: Tensor) -> Tensor:
        """Score each of K context objects as the one that a region's caption mentions.

        Args:
            subjects: (R, C), the unit embedding of each region's class name.
            others: (R, K, C), the unit embeddings of the objects' class names.
            layouts: (R, K, LAYOUT), the objects' positions relative to the region, from `layout`.
            scores: (R, K), the objects' scores, from 0 to 1.

        Returns:
            The logits (R, 1 + K). Column 0 stands for no mention, and is always 0.
        """
        scale = subjects.shape[1] ** 0.5
        subject, other = self.subject(scale * subjects)[:, None], self.other(scale * others)
        where = self.layout(torch.cat([layouts, 4 * scores[..., None] - 2], dim=2))
        hidden = torch.cat([subject + other + 2 * where, subject * other + where], dim=2)
        return nn.functional.pad(self.output(hidden).squeeze(2).float(), (1, 0))


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3)


def _overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the width and height (R, K, 2) of each pair's intersection. A gap is negative."""
    return boxes[:, None, 2:].minimum(others[:, 2:]) - boxes[:, None, :2].maximum(others[:, :2])
