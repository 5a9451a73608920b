"""From a box on the feature map to its code."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import add

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn

from ..errors import DenseCapError, choose
from .layers import Linear

CHUNK = 512  # The most regions of an image that are encoded, or decoded, at once.


class RegionEncoder(nn.Module):
    """ROI pooling, then fc6 to fc8. Regions, objects and the whole image share it."""

    @configurable
    def __init__(
        self,
        *,
        in_features: Sequence[str],
        pooler: ROIPooler,
        inclusive_corners: bool,
        pooled_dim: int,
        fc_dim: int,
        dim: int,
        dropout: float,
        layer_norm: bool,
        normalize_codes: bool,
        extra_poolers: dict[str, ROIPooler],
        extra_dim: int,
        hint_dims: dict[str, int],
    ) -> None:
        """With `inclusive_corners`, the pooler takes x2 and y2 as the last pixel inside the box."""
        super().__init__()
        self.in_features = in_features
        self.pooler = pooler
        self.inclusive_corners = inclusive_corners
        self.extra_poolers = nn.ModuleDict(extra_poolers)
        self.fc6 = Linear(pooled_dim + extra_dim, fc_dim)
        self.fc7 = Linear(fc_dim, fc_dim)
        self.fc8 = nn.Linear(fc_dim + extra_dim, dim)
        self.hints = nn.ModuleDict(
            {name: nn.Linear(n, dim, bias=False) for name, n in hint_dims.items()}
        )
        self.fc_norm = (
            nn.LayerNorm(fc_dim, elementwise_affine=False) if layer_norm else nn.Identity()
        )
        self.norm = nn.BatchNorm1d(dim, affine=False) if normalize_codes else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        for weight in self.hints.parameters():
            nn.init.zeros_(weight)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        options, in_features = cfg.MODEL.ROI_BOX_HEAD, cfg.MODEL.ROI_HEADS.IN_FEATURES
        check_features("MODEL.ROI_HEADS.IN_FEATURES", in_features, input_shape)
        shapes = [input_shape[name] for name in in_features]
        extras = dict(cfg.MODEL.DENSECAP.EXTRA_FEATURES)
        if extras:
            check_features("MODEL.DENSECAP.EXTRA_FEATURES", list(extras), input_shape)
        dims = {name: input_shape[name].channels * n**2 for name, n in extras.items()}
        hints = cfg.MODEL.DENSECAP.HINT_FEATURES
        return {
            "in_features": in_features,
            "pooler": ROIPooler(
                output_size=options.POOLER_RESOLUTION,
                scales=[1 / shape.stride for shape in shapes],
                sampling_ratio=options.POOLER_SAMPLING_RATIO,
                pooler_type=options.POOLER_TYPE,
            ),
            "inclusive_corners": options.POOLER_TYPE == "ROIPool",
            "pooled_dim": shapes[0].channels * options.POOLER_RESOLUTION**2,
            "fc_dim": options.FC_DIM,
            "dim": cfg.MODEL.DENSECAP.DIM,
            "dropout": cfg.MODEL.DENSECAP.DROPOUT,
            "layer_norm": cfg.MODEL.DENSECAP.LAYER_NORM,
            "normalize_codes": cfg.MODEL.DENSECAP.NORMALIZE_CODES,
            "extra_poolers": {
                name: ROIPooler(n, [1 / input_shape[name].stride], 3, "ROIAlignV2")
                for name, n in extras.items()
            },
            "extra_dim": sum(dims.values()),
            "hint_dims": {
                name: choose("MODEL.DENSECAP.HINT_FEATURES", name, dims) for name in hints
            },
        }

    def forward(self, features: dict[str, Tensor], boxes: list[Boxes]) -> tuple[Tensor, ...]:
        """fc7 (R, F), the code (R, D) and the hint (R, D or 0) of every box, image after image."""
        # ROIAlign rounds the boxes to the maps' type, which in bfloat16 is to several pixels.
        features = {n: features[n].float() for n in (*self.in_features, *self.extra_poolers)}
        *starts, total = accumulate(map(len, boxes), initial=0)
        size = CHUNK * len(boxes)
        chunks = (
            [
                b[max(low - s, 0) : max(low + size - s, 0)]
                for b, s in zip(boxes, starts, strict=True)
            ]
            for low in range(0, max(total, 1), size)
        )
        fc7, fc8, hints = map(cat, zip(*(self._encode(features, c) for c in chunks), strict=True))
        return fc7, self.norm(fc8), hints

    def _encode(self, features: dict[str, Tensor], boxes: list[Boxes]) -> tuple[Tensor, ...]:
        named = {
            name: p([features[name]], boxes).flatten(1) for name, p in self.extra_poolers.items()
        }
        extras = list(named.values())
        if self.inclusive_corners:
            boxes = [Boxes(b.tensor - b.tensor.new_tensor([0, 0, 1, 1])) for b in boxes]
        pooled = self.pooler([features[name] for name in self.in_features], boxes)
        fc6 = self.dropout(self.fc_norm(self.fc6(cat([pooled.flatten(1), *extras], dim=1))).relu())
        fc7 = self.dropout(self.fc_norm(self.fc7(fc6)).relu())
        # Scaled down, since at full size each step of AdamW shakes every word's logit.
        hints = [layer(named[name]) / 4 for name, layer in self.hints.items()]
        hint = reduce(add, hints) if hints else fc7[:, :0]
        return fc7, self.fc8(cat([fc7, *extras], dim=1)), hint


def check_features(option: str, names: Sequence[str], shapes: dict[str, ShapeSpec]) -> None:
    if not names or not set(names) <= set(shapes):
        raise DenseCapError(
            f"{option} is {list(names)}, but the backbone gives {list(shapes)}. Choose among those."
        )
