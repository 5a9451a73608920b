"""Scores that tell how well a proposal overlaps its region: MODEL.DENSECAP.GRADED_SCORES."""

import torch
from detectron2.structures import Instances
from detectron2.structures.boxes import matched_pairwise_iou
from torch import Tensor

from ..scorer import Scorer


class GradedScorer(Scorer):
    def targets(self, proposals: Instances) -> Tensor:
        """Probabilities (R, 2). A region's rises from 0 at IoU 0.25 to 1 at 0.75."""
        iou = torch.zeros_like(proposals.objectness_logits, dtype=torch.float)
        if proposals.has("gt_boxes"):
            iou = matched_pairwise_iou(proposals.proposal_boxes, proposals.gt_boxes)
        region = (2 * iou - 0.5).clamp(0, 1)
        return torch.stack([region, 1 - region], dim=1)
