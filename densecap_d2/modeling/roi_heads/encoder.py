"""The region encoder, which turns a box on the feature maps into a feature vector, its code."""

from collections.abc import Sequence
from itertools import accumulate

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn

from ...errors import DenseCapError
from ..extras import Extras
from ..layers import Linear

CHUNK = 512  # The most regions of an image that are encoded, or decoded, at once.

Features = dict[str, Tensor]


class RegionEncoder(nn.Module):
    """Runs ROI pooling and fc6 to fc8, on regions, objects and the whole image alike."""

    @configurable
    def __init__(
        self,
        *,
        in_features: Sequence[str],
        pooler: ROIPooler,
        inclusive_corners: bool,
        fc6_inputs: int,
        fc8_inputs: int,
        fc_dim: int,
        dim: int,
        dropout: float,
        layer_norm: bool,
        normalize_codes: bool,
    ) -> None:
        """
        Args:
            in_features: the feature maps that `pooler` reads.
            inclusive_corners: whether `pooler` takes x2 and y2 as the last pixel inside the box.
            fc6_inputs, fc8_inputs: the input sizes of fc6 and fc8.
            fc_dim: F, the size of fc6 and fc7.
            dim: D, the size of a code.
            dropout: the rate after fc6 and fc7.
            layer_norm: whether to layer-normalise fc6 and fc7.
            normalize_codes: whether to batch-normalise the codes.
        """
        super().__init__()
        self.in_features = in_features
        self.pooler = pooler
        self.inclusive_corners = inclusive_corners
        self.fc6 = Linear(fc6_inputs, fc_dim)
        self.fc7 = Linear(fc_dim, fc_dim)
        self.fc8 = nn.Linear(fc8_inputs, dim)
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
        return {
            "in_features": in_features,
            "pooler": ROIPooler(
                output_size=options.POOLER_RESOLUTION,
                scales=[1 / shape.stride for shape in shapes],
                sampling_ratio=options.POOLER_SAMPLING_RATIO,
                pooler_type=options.POOLER_TYPE,
            ),
            "inclusive_corners": options.POOLER_TYPE == "ROIPool",
            "fc6_inputs": shapes[0].channels * options.POOLER_RESOLUTION**2,
            "fc8_inputs": options.FC_DIM,
            "fc_dim": options.FC_DIM,
            "dim": cfg.MODEL.DENSECAP.DIM,
            "dropout": cfg.MODEL.DENSECAP.DROPOUT,
            "layer_norm": cfg.MODEL.DENSECAP.LAYER_NORM,
            "normalize_codes": cfg.MODEL.DENSECAP.NORMALIZE_CODES,
        }

    def forward(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor, Extras]:
        """Encode the boxes of a batch, a chunk at a time to bound the memory.

        Args:
            features: the backbone's maps (N, C, H, W), by name.
            boxes: the boxes of each of the N images, R in all.

        Returns:
            fc7 (R, F), the codes (R, D) and any extras, concatenated over the images.
        """
        *starts, total = accumulate(map(len, boxes), initial=0)
        size, results = CHUNK * len(boxes), []
        for low in range(0, max(total, 1), size):
            chunk = [
                b[max(low - start, 0) : max(low + size - start, 0)]
                for b, start in zip(boxes, starts, strict=True)
            ]
            results.append(self.encode(features, chunk))
        fc7, fc8, extras = zip(*results, strict=True)
        return cat(fc7), self.norm(cat(fc8)), Extras.cat(extras)

    def encode(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor, Extras]:
        """Encode one chunk of R boxes. Subclasses override this to add features.

        Args:
            features: the backbone's maps (N, C, H, W), by name.
            boxes: the chunk's boxes in each of the N images.

        Returns:
            fc7 (R, F), the codes (R, D) before batch normalisation, and the extras.
        """
        fc7 = self.to_fc7(self.pool(features, boxes))
        return fc7, self.fc8(fc7), Extras()

    def pool(self, features: Features, boxes: list[Boxes]) -> Tensor:
        if self.inclusive_corners:
            boxes = [Boxes(b.tensor - b.tensor.new_tensor([0, 0, 1, 1])) for b in boxes]
        # ROIAlign casts the boxes to the maps' dtype, and bfloat16 would shift them by pixels.
        return self.pooler([features[name].float() for name in self.in_features], boxes).flatten(1)

    def to_fc7(self, pooled: Tensor) -> Tensor:
        fc6 = self.dropout(self.fc_norm(self.fc6(pooled)).relu())
        return self.dropout(self.fc_norm(self.fc7(fc6)).relu())


def check_features(option: str, names: Sequence[str], shapes: dict[str, ShapeSpec]) -> None:
    if not names or not set(names) <= set(shapes):
        raise DenseCapError(
            f"{option} is {list(names)}, but the backbone gives {list(shapes)}. Choose among those."
        )
