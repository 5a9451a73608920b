"""From a box on the feature map to its code."""

from collections.abc import Sequence
from itertools import accumulate

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn

from ..errors import DenseCapError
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
        self.fc_norm = (
            nn.LayerNorm(fc_dim, elementwise_affine=False) if layer_norm else nn.Identity()
        )
        self.norm = nn.BatchNorm1d(dim, affine=False) if normalize_codes else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        options, in_features = cfg.MODEL.ROI_BOX_HEAD, cfg.MODEL.ROI_HEADS.IN_FEATURES
        check_features("MODEL.ROI_HEADS.IN_FEATURES", in_features, input_shape)
        shapes = [input_shape[name] for name in in_features]
        extras = dict(cfg.MODEL.DENSECAP.EXTRA_FEATURES)
        if extras:
            check_features("MODEL.DENSECAP.EXTRA_FEATURES", list(extras), input_shape)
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
            "extra_dim": sum(input_shape[name].channels * n**2 for name, n in extras.items()),
        }

    def forward(self, features: dict[str, Tensor], boxes: list[Boxes]) -> tuple[Tensor, Tensor]:
        """fc7 (R, F) and the code (R, D) of every box, image after image."""
        *starts, total = accumulate(map(len, boxes), initial=0)
        size = CHUNK * len(boxes)
        chunks = (
            [
                b[max(low - s, 0) : max(low + size - s, 0)]
                for b, s in zip(boxes, starts, strict=True)
            ]
            for low in range(0, max(total, 1), size)
        )
        fc7, fc8 = zip(*(self._encode(features, chunk) for chunk in chunks), strict=True)
        return cat(fc7), self.norm(cat(fc8))

    def _encode(self, features: dict[str, Tensor], boxes: list[Boxes]) -> tuple[Tensor, Tensor]:
        extras = [p([features[name]], boxes).flatten(1) for name, p in self.extra_poolers.items()]
        if self.inclusive_corners:
            boxes = [Boxes(b.tensor - b.tensor.new_tensor([0, 0, 1, 1])) for b in boxes]
        pooled = self.pooler([features[name] for name in self.in_features], boxes)
        fc6 = self.dropout(self.fc_norm(self.fc6(cat([pooled.flatten(1), *extras], dim=1))).relu())
        fc7 = self.dropout(self.fc_norm(self.fc7(fc6)).relu())
        return fc7, self.fc8(cat([fc7, *extras], dim=1))


def check_features(option: str, names: Sequence[str], shapes: dict[str, ShapeSpec]) -> None:
    if not names or not set(names) <= set(shapes):
        raise DenseCapError(
            f"{option} is {list(names)}, but the backbone gives {list(shapes)}. Choose among those."
        )
