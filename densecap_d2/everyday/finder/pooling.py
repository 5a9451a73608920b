"""Pooling the outputs of SigLIP and of the detector over each box."""

from typing import Any, NamedTuple

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou

from ...modeling.decoders import RegionCodes
from ...modeling.records import concatenate
from ...modeling.roi_heads.encoder import Features
from ..backbones.hub_vit import STRIDE
from ..networks.siglip import Siglip, coverage


class Appearance(NamedTuple):
    """What SigLIP sees in R boxes."""

    pooled: Tensor  # (R, C): attention-pooled features, the input of `Siglip.embed_regions`
    picture: Tensor  # (R, C): the embedding of the whole picture
    early: Tensor  # (R, C): the batch-normalised mean of the box's patches in an early layer
    sides: Tensor  # (R, 2): the box's width and height, divided by sqrt(picture area)


class Detected(NamedTuple):
    """Means over the detections, which favour the confident ones that overlap each of R boxes."""

    embedding: Tensor  # (R, E)
    overlap: Tensor  # (R, 1): the mean of the detections' IoUs with the box


class Evidence(NamedTuple):
    """All that a namer reads of R boxes."""

    codes: RegionCodes
    appearance: Appearance
    detected: Any = None  # A `Detected`, if the model has an open-vocabulary detector.


class SiglipPooler(nn.Module):
    """Pools SigLIP's patches over each box."""

    def __init__(self, siglip: Siglip, shrink: int) -> None:
        """`shrink` is the factor by which the backbone makes images smaller for SigLIP."""
        super().__init__()
        self.siglip, self.shrink = siglip, shrink
        self.early_norm = nn.BatchNorm1d(siglip.width, affine=False)

    def forward(self, features: Features, boxes: list[Boxes]) -> Appearance:
        """Pool each image's boxes from the backbone's maps "patches" and "early"."""
        images = zip(features["patches"], features["early"], boxes, strict=True)
        appearance = concatenate([self._pool(*image) for image in images])
        return appearance._replace(early=self.early_norm(appearance.early))

    def _pool(self, patches: Tensor, early: Tensor, boxes: Boxes) -> Appearance:
        boxes = Boxes(boxes.tensor / self.shrink)
        inside = patches[0].ne(0)  # A batch's padding is zero.
        size = STRIDE * torch.stack([inside.any(dim=0).sum(), inside.any(dim=1).sum()])
        whole = Boxes(F.pad(size, (2, 0))[None])
        pooled = self.siglip.pool(patches, Boxes.cat([whole, boxes]))
        shares = F.normalize(coverage(boxes, *patches.shape[1:]), p=1)
        sides = (boxes.tensor[:, 2:] - boxes.tensor[:, :2]) / size.prod().sqrt()
        return Appearance(
            pooled=pooled[1:],
            picture=self.siglip.embed_regions(pooled[:1]).expand(len(boxes), -1),
            early=shares @ early.flatten(1).T,
            sides=sides.clamp(min=0.005),
        )


def pool_detections(boxes: Boxes, detections: Instances, logits_per_iou: float) -> Detected:
    """Average one image's detections for each of its boxes, which may be any boxes at all.

    The weights are the softmax of each detection's logit plus `logits_per_iou` times its IoU.
    """
    with torch.autocast(boxes.device.type, enabled=False):  # The logits are sums of large terms.
        iou = box_iou(boxes.tensor, detections.pred_boxes.tensor).nan_to_num()
        weights = (logits_per_iou * iou + detections.logits).softmax(dim=1)
        return Detected(weights @ detections.embeddings, (weights * iou).sum(dim=1, keepdim=True))
