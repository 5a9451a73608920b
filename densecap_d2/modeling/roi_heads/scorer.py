"""The scorer, which classifies boxes as region or background, independently of the caption."""

import torch
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

REGION = 0  # The one class. As everywhere in Detectron2, the background comes after the classes.


class Scorer(nn.Linear):
    """Classifies fc7 features (R, F) as region or background, with a linear layer and softmax."""

    def __init__(self, fc_dim: int, outputs: int = 2) -> None:
        super().__init__(fc_dim, outputs)

    def score(self, fc7: Tensor) -> Tensor:
        """Return the probability (R,) that each box is a region."""
        return self(fc7).float().softmax(dim=1)[:, REGION]

    def loss(self, fc7: Tensor, proposals: list[Instances]) -> Tensor:
        """Return the cross-entropy, summed over the proposals."""
        targets = torch.cat([self.targets(p) for p in proposals])
        return F.cross_entropy(self(fc7), targets, reduction="sum")

    def targets(self, proposals: Instances) -> Tensor:
        return proposals.gt_classes
