"""The training targets of a batch's proposals: which region each one learns, and its box loss."""

from dataclasses import dataclass
from functools import partial

import torch
from detectron2.config import CfgNode
from detectron2.layers import ciou_loss, diou_loss
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Boxes, Instances
from fvcore.nn import giou_loss
from torch import Tensor

from ...settings.usage import note_idle
from ..decoders import BoxTargets
from .scorer import REGION

_OVERLAP_LOSSES = {"giou": giou_loss, "diou": diou_loss, "ciou": ciou_loss}


class FairMatcher(Matcher):
    """Breaks IoU ties at random, so that every phrase of a shared ground-truth box is trained.

    Detectron2's `Matcher` always picks the first of several identical boxes.
    """

    def __call__(self, iou: Tensor) -> tuple[Tensor, Tensor]:
        return super().__call__(iou * (1 + 1e-4 * torch.rand_like(iou)))


def sampling_options(cfg: CfgNode) -> dict:
    """Return the arguments by which Detectron2's `ROIHeads` samples proposals for captioning."""
    note_idle(cfg, "MODEL.ROI_HEADS.NUM_CLASSES", "on regions, which have captions for classes")
    matcher = FairMatcher if cfg.MODEL.DENSECAP.FAIR_MATCHING else Matcher
    thresholds, labels = cfg.MODEL.ROI_HEADS.IOU_THRESHOLDS, cfg.MODEL.ROI_HEADS.IOU_LABELS
    return {"num_classes": 1, "proposal_matcher": matcher(thresholds, labels)}


@dataclass
class Targets:
    """Derives the decoder's targets from sampled proposals. Only the foreground ones have any."""

    box2box_transform: Box2BoxTransform
    box_loss_weight: float
    smooth_l1_beta: float
    box_loss_type: str  # "smooth_l1" on the offsets, or "giou", "diou" or "ciou" on the boxes.

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Targets":
        options = cfg.MODEL.ROI_BOX_HEAD
        if options.BBOX_REG_LOSS_TYPE != "smooth_l1":
            note_idle(cfg, "MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA", "with this BBOX_REG_LOSS_TYPE")
        return cls(
            box2box_transform=Box2BoxTransform(options.BBOX_REG_WEIGHTS),
            box_loss_weight=options.BBOX_REG_LOSS_WEIGHT,
            smooth_l1_beta=options.SMOOTH_L1_BETA,
            box_loss_type=options.BBOX_REG_LOSS_TYPE,
        )

    def of(self, proposals: list[Instances]) -> tuple[Tensor, list[str], BoxTargets]:
        """Return which of the batch's proposals (R,) are foreground, and their phrases and boxes.

        The box loss is divided by the number of all proposals, as in Detectron2.
        """
        is_foreground = torch.cat([p.gt_classes for p in proposals]) == REGION
        foreground = [p[p.gt_classes == REGION] for p in proposals if p.has("gt_captions")]
        none = proposals[0].proposal_boxes[:0]
        proposed = Boxes.cat([none, *(p.proposal_boxes for p in foreground)]).tensor
        true = Boxes.cat([none, *(p.gt_boxes for p in foreground)]).tensor
        offsets = self.box2box_transform.get_deltas(proposed, true)
        weight = self.box_loss_weight / max(len(is_foreground), 1)
        boxes = BoxTargets(offsets, weight, self.smooth_l1_beta)
        if self.box_loss_type != "smooth_l1":
            boxes = boxes._replace(overlap_loss=partial(self._overlap_loss, proposed, true))
        return is_foreground, [text for p in foreground for text in p.gt_captions], boxes

    def _overlap_loss(self, proposed: Tensor, true: Tensor, offsets: Tensor) -> Tensor:
        moved = self.box2box_transform.apply_deltas(offsets, proposed)
        return _OVERLAP_LOSSES[self.box_loss_type](moved, true, reduction="sum")
