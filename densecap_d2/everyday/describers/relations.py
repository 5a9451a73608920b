"""Chooses the context object that a caption mentions, like the table in "a cup on the table"."""

import torch
from torch import Tensor, nn

from ..geometry import containment, overlaps, sides

LAYOUT = 9  # The number of features that describe an object's position relative to a region.
_HIDDEN = 96


def layout(boxes: Tensor, objects: Tensor) -> Tensor:
    """Describe the position and size of each object relative to each region.

    Args:
        boxes: (R, 4), the regions.
        objects: (R, K, 4), the context objects of each region's image.

    Returns:
        (R, K, LAYOUT), scaled and clamped to [-4, 4]. The features are the two shares of
        `containment` (0, 1), the log size ratio (2), the horizontal distance (3), the vertical
        offsets of the top, bottom and centre (4 to 6), and the gap between the boxes (7, 8).
    """
    own, their = sides(boxes)[:, None], sides(objects)
    x1, y1, x2, y2 = (objects - boxes[:, None]).unbind(dim=2)
    width, height = (own + their).unbind(dim=2)
    in_other, of_other = containment(boxes, objects)
    gap = -overlaps(boxes, objects).amin(dim=2) / own.amin(dim=2)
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
