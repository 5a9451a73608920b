"""Scorers, which classify boxes as region or background, independently of the caption."""

from collections.abc import Sequence

import torch
from detectron2.structures import Instances
from detectron2.structures.boxes import matched_pairwise_iou
from torch import Tensor, nn
from torch.nn import functional as F

REGION = 0  # The one class. As everywhere in Detectron2, the background comes after the classes.


class Scorer(nn.Linear):
    """The papers' scorer, which is a linear layer on fc7 (R, F), followed by a softmax."""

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


class GradedScorer(Scorer):
    """Learns how well a proposal overlaps its ground-truth box (MODEL.DENSECAP.GRADED_SCORES)."""

    def targets(self, proposals: Instances) -> Tensor:
        """Return soft targets (R, 2), in which "region" rises from 0 at IoU 0.25 to 1 at 0.75."""
        region = (2 * overlap_with_truth(proposals) - 0.5).clamp(0, 1)
        return torch.stack([region, 1 - region], dim=1)


class SourceScorer(GradedScorer):
    """Learns one score for each training set, and mixes them by MODEL.DENSECAP.SOURCE_WEIGHTS.

    A wall is a region in ADE20K and background in COCO. A single score would learn to tell the two
    sets' photos apart, and find no walls in any photo that looks like COCO's.
    """

    def __init__(self, fc_dim: int, weights: Sequence[float]) -> None:
        super().__init__(fc_dim, len(weights))
        self.shares = [weight / sum(weights) for weight in weights]

    def score(self, fc7: Tensor) -> Tensor:
        return (self(fc7).float().sigmoid() * fc7.new_tensor(self.shares, dtype=torch.float)).sum(1)

    def loss(self, fc7: Tensor, proposals: list[Instances]) -> Tensor:
        """Return the binary cross-entropy, summed over the proposals.

        A proposal trains only the score of its image's training set, `gt_sources`. Without that
        field, its loss is the mean over all sets' scores.
        """
        logits, losses = self(fc7).split([len(p) for p in proposals]), []
        for own, p in zip(logits, proposals, strict=True):
            if p.has("gt_sources"):
                own = own.gather(1, p.gt_sources[:, None])
            targets = self.targets(p)[:, :1].expand_as(own)
            errors = F.binary_cross_entropy_with_logits(own, targets, reduction="none")
            losses.append(errors.mean(dim=1))
        return torch.cat(losses).sum()


def overlap_with_truth(proposals: Instances) -> Tensor:
    """Return each sampled proposal's IoU (R,) with its region, or zeros if the image has none."""
    if proposals.has("gt_boxes"):
        return matched_pairwise_iou(proposals.proposal_boxes, proposals.gt_boxes)
    return proposals.proposal_boxes.tensor.new_zeros(len(proposals))


def build_scorer(fc_dim: int, graded: bool, source_weights: Sequence[float]) -> Scorer:
    if source_weights:
        return SourceScorer(fc_dim, source_weights)
    return (GradedScorer if graded else Scorer)(fc_dim)
