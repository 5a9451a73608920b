"""Choosing the one other thing that a caption mentions, as in "a cup on the table"."""

import torch
from torch import Tensor, nn

LAYOUT = 9  # How many values tell where an object lies from a region.
_HIDDEN = 96


def intersections(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Return the share (R, K) of each box that lies in each other one, and the reverse share."""
    shared = _overlaps(boxes, others).clamp(min=0).prod(dim=2)
    return shared / _sides(boxes).prod(dim=1)[:, None], shared / _sides(others).prod(dim=1)


def layout(boxes: Tensor, objects: Tensor) -> Tensor:
    """Describe where each of K objects lies from each of R regions, as (R, K, LAYOUT)."""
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
    """Rate objects (R, K) by their `layout`: the more they share with the region, the higher."""
    return layouts[..., 0] + layouts[..., 1] - layouts[..., 7]


class MentionChooser(nn.Module):
    """Weighs each context object, and saying nothing, as what a region's caption mentions."""

    def __init__(self, width: int) -> None:
        """`width` is C, the size of a name's embedding."""
        super().__init__()
        self.subject = nn.Linear(width, _HIDDEN)
        self.other = nn.Linear(width, _HIDDEN)
        self.layout = nn.Linear(LAYOUT + 1, _HIDDEN)
        self.output = nn.Sequential(
            nn.ReLU(), nn.Linear(2 * _HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        )

    def forward(self, subjects: Tensor, others: Tensor, layouts: Tensor, scores: Tensor) -> Tensor:
        """Return logits (R, 1 + K): first that of no mention, which is 0, and then the objects'.

        Args:
            subjects, others: the regions' names (R, C) and the objects' (R, K, C), as unit vectors.
            layouts: (R, K, LAYOUT), where each object lies.
            scores: (R, K), how likely each object is what it is called.
        """
        scale = subjects.shape[1] ** 0.5
        subject, other = self.subject(scale * subjects)[:, None], self.other(scale * others)
        where = self.layout(torch.cat([layouts, 4 * scores[..., None] - 2], dim=2))
        hidden = torch.cat([subject + other + 2 * where, subject * other + where], dim=2)
        return nn.functional.pad(self.output(hidden).squeeze(2).float(), (1, 0))


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3)


def _overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the width and height (R, K, 2) that each pair shares. A gap is negative."""
    return boxes[:, None, 2:].minimum(others[:, 2:]) - boxes[:, None, :2].maximum(others[:, :2])
