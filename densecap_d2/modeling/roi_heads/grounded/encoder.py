"""A region encoder that also reads what the open-vocabulary detector saw at each box."""

import torch
from detectron2.structures import Boxes
from torch import Tensor
from torchvision.ops import box_iou

from ..encoder import Features
from ..siglip_encoder import SiglipEncoder

# How many logits of confidence a detection needs to make up for an IoU that is lower by 1.
_LOGITS_PER_IOU = 15


class GroundedEncoder(SiglipEncoder):
    """Adds two extras, from the confident detections that fit a box best.

    "detected" (R, E) is the weighted mean of their embeddings, and "overlap" (R, 1) that of their
    IoU with the box. So any box gets evidence, whether it is proposed or given.
    """

    def encode(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor, Features]:
        fc7, fc8, extras = super().encode(features, boxes)
        detected, overlaps = [], []
        with torch.autocast(fc7.device.type, enabled=False):  # The logits are sums of large terms.
            for image, own in enumerate(boxes):
                iou = box_iou(own.tensor, features["detector_boxes"][image]).nan_to_num()
                weights = (_LOGITS_PER_IOU * iou + features["detector_logits"][image]).softmax(1)
                detected.append(weights @ features["detector_embeddings"][image])
                overlaps.append((weights * iou).sum(dim=1, keepdim=True))
        return fc7, fc8, extras | {"detected": torch.cat(detected), "overlap": torch.cat(overlaps)}
