"""The region encoder of the models that classify regions by their SigLIP embeddings."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbones.hub_vit import STRIDE
from ..decoders.naming.siglip import Siglip, coverage
from ..extras import Extras
from .encoder import Features
from .hinted_encoder import HintedEncoder


class SiglipEncoder(HintedEncoder):
    """Adds the `Extras` fields `pooled`, `picture`, `early` and `sides`, which `Namer` needs."""

    @configurable
    def __init__(self, *, siglip: Siglip, shrink: int, **hinted: Any) -> None:
        """Build the encoder. `shrink` is the factor by which the backbone downsamples images."""
        super().__init__(**hinted)
        self.shrink = shrink
        self.siglip = siglip
        self.early_norm = nn.BatchNorm1d(siglip.width, affine=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        own = {"siglip": Siglip.from_config(cfg), "shrink": cfg.MODEL.VIT.SHRINK}
        return {**own, **super().from_config(cfg, input_shape)}

    def forward(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor, Extras]:
        """Encode the boxes as the base class does, and batch-normalise `extras.early` over all."""
        fc7, codes, extras = super().forward(features, boxes)
        return fc7, codes, extras.adding(early=self.early_norm(extras.early))

    def encode(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor, Extras]:
        fc7, fc8, extras = super().encode(features, boxes)
        images = zip(features["patches"], features["early"], boxes, strict=True)
        more = Extras.cat([self._read_image(*image) for image in images])
        return fc7, fc8, extras.adding(**vars(more))

    def _read_image(self, patches: Tensor, early: Tensor, boxes: Boxes) -> Extras:
        """Pool one image's boxes from SigLIP's last layer and an early one, each (C, H, W)."""
        boxes = Boxes(boxes.tensor / self.shrink)
        inside = patches[0].ne(0)  # A batch's padding is zero.
        size = STRIDE * torch.stack([inside.any(dim=0).sum(), inside.any(dim=1).sum()])
        whole = Boxes(F.pad(size, (2, 0))[None])
        pooled = self.siglip.pool(patches, Boxes.cat([whole, boxes]))
        shares = F.normalize(coverage(boxes, *patches.shape[1:]), p=1)
        sides = (boxes.tensor[:, 2:] - boxes.tensor[:, :2]) / size.prod().sqrt()
        return Extras(
            pooled=pooled[1:],
            picture=self.siglip.embed_regions(pooled[:1]).expand(len(boxes), -1),
            early=shares @ early.flatten(1).T,
            sides=sides.clamp(min=0.005),
        )
