"""A region encoder that also pools the open-vocabulary detector's outputs for each box."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes
from torch import Tensor
from torchvision.ops import box_iou

from ...extras import Extras
from ..encoder import Features
from ..siglip_encoder import SiglipEncoder


class GroundedEncoder(SiglipEncoder):
    """Adds two `Extras` fields, from the confident detections that overlap each box most.

    `detected` (R, E) is the weighted mean of the detections' embeddings, and `overlap` (R, 1) is
    the weighted mean of their IoUs with the box. This gives detector features to any box, including
    RPN proposals and boxes that the user supplies.
    """

    @configurable
    def __init__(self, *, logits_per_iou: float, **plain: Any) -> None:
        """Weight the detections by the softmax of `logits_per_iou` * IoU + their logit."""
        super().__init__(**plain)
        self.logits_per_iou = logits_per_iou

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        own = {"logits_per_iou": cfg.MODEL.DENSECAP.NAMING.LOGITS_PER_IOU}
        return own | super().from_config(cfg, input_shape)

    def encode(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor, Extras]:
        fc7, fc8, extras = super().encode(features, boxes)
        detected, overlaps = [], []
        with torch.autocast(fc7.device.type, enabled=False):  # The logits are sums of large terms.
            for image, own in enumerate(boxes):
                iou = box_iou(own.tensor, features["detector_boxes"][image]).nan_to_num()
                fits = self.logits_per_iou * iou + features["detector_logits"][image]
                weights = fits.softmax(dim=1)
                detected.append(weights @ features["detector_embeddings"][image])
                overlaps.append((weights * iou).sum(dim=1, keepdim=True))
        return fc7, fc8, extras.adding(detected=torch.cat(detected), overlap=torch.cat(overlaps))
