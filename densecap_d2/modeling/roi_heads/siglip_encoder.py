"""The region encoder of the models that name regions by SigLIP's embeddings."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbones.hub_vit import STRIDE
from ..decoders.naming.siglip import Siglip, coverage
from .encoder import Features
from .hinted_encoder import HintedEncoder


class SiglipEncoder(HintedEncoder):
    """Adds four extras.

    "pooled" is for `Siglip.embed_regions`, and "picture" is the whole picture's embedding. "early"
    is the box's mean in the trunk's first layer, whose patches know less of their neighbours.
    "sides" are its width and height over the picture's mean side.
    """

    @configurable
    def __init__(self, *, siglip: Siglip, shrink: int, **hinted: Any) -> None:
        """`shrink` is how many of the image's pixels lie along one of those that SigLIP sees."""
        super().__init__(**hinted)
        self.shrink = shrink
        self.siglip = siglip
        self.early_norm = nn.BatchNorm1d(siglip.width, affine=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        own = {"siglip": Siglip.from_config(cfg), "shrink": cfg.MODEL.VIT.SHRINK}
        return {**own, **super().from_config(cfg, input_shape)}

    def encode(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor, Features]:
        fc7, fc8, extras = super().encode(features, boxes)
        more: dict[str, list[Tensor]] = {"pooled": [], "picture": [], "early": [], "sides": []}
        for patches, early, own in zip(features["patches"], features["early"], boxes, strict=True):
            own = Boxes(own.tensor / self.shrink)
            inside = patches[0].ne(0)  # A batch's padding is zero.
            size = STRIDE * torch.stack([inside.any(dim=0).sum(), inside.any(dim=1).sum()])
            whole = Boxes(F.pad(size, (2, 0))[None])
            pooled = self.siglip.pool(patches, Boxes.cat([whole, own]))
            more["pooled"].append(pooled[1:])
            more["picture"].append(self.siglip.embed_regions(pooled[:1]).expand(len(own), -1))
            shares = F.normalize(coverage(own, *patches.shape[1:]), p=1)
            more["early"].append(shares @ early.flatten(1).T)
            sides = (own.tensor[:, 2:] - own.tensor[:, :2]) / size.prod().sqrt()
            more["sides"].append(sides.clamp(min=0.005))
        extras |= {name: torch.cat(values) for name, values in more.items()}
        return fc7, fc8, extras | {"early": self.early_norm(extras["early"])}
