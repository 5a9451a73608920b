"""Region encoders, which turn a box on the feature maps into a feature vector, its code."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ...errors import DenseCapError, choose, registered
from ..decoders import RegionCodes
from ..layers import Linear, draw_normal
from ..records import concatenate

CHUNK = 512  # The most regions of an image that are encoded, or decoded, at once.

ENCODER_REGISTRY = Registry("DENSECAP_ENCODER")
ENCODER_REGISTRY.__doc__ = "Subclasses of `RegionEncoder`, each built as `cls(cfg, input_shape)`."

Features = dict[str, Tensor]


class RegionEncoder(nn.Module):
    """The base class of region encoders. It pools each box, and subclasses implement `encode`.

    The same encoder serves regions, context objects and the whole image. `grid_shape` gives the
    channels, height and width of the pooled grid, and `fc_dim` and `dim` are F and D.
    """

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        """Build the pooler of MODEL.ROI_BOX_HEAD, for the backbone's maps in `input_shape`."""
        super().__init__()
        options, self.in_features = cfg.MODEL.ROI_BOX_HEAD, cfg.MODEL.ROI_HEADS.IN_FEATURES
        check_features("MODEL.ROI_HEADS.IN_FEATURES", self.in_features, input_shape)
        shapes, side = [input_shape[name] for name in self.in_features], options.POOLER_RESOLUTION
        self.pooler = ROIPooler(
            output_size=side,
            scales=[1 / shape.stride for shape in shapes],
            sampling_ratio=options.POOLER_SAMPLING_RATIO,
            pooler_type=options.POOLER_TYPE,
        )
        # ROIPool takes x2 and y2 as the last pixel inside the box.
        self.inclusive_corners = options.POOLER_TYPE == "ROIPool"
        self.grid_shape = ShapeSpec(channels=shapes[0].channels, height=side, width=side)
        self.fc_dim, self.dim = options.FC_DIM, cfg.MODEL.DENSECAP.DIM
        normalizes = cfg.MODEL.DENSECAP.NORMALIZE_CODES
        self.norm = nn.BatchNorm1d(self.dim, affine=False) if normalizes else nn.Identity()

    def encode(self, grid: Tensor, features: Features, boxes: list[Boxes]) -> tuple[Tensor, ...]:
        """Encode R pooled boxes.

        Args:
            grid: (R, C, P, P), the pooled features of each box.
            features, boxes: the backbone's maps and each image's boxes, to pool more from.

        Returns:
            The scorer's input (R, F), which is called fc7, and the codes (R, D). A third tensor
            (R, D) may follow, which becomes `RegionCodes.hint`.
        """
        raise NotImplementedError

    def initialise(self, std: float) -> None:
        """Initialise the weights with `std`, MODEL.DENSECAP.INIT_STD. The default does nothing."""

    def forward(
        self, features: Features, boxes: list[Boxes], keep_grid: bool = False
    ) -> RegionCodes:
        """Encode the boxes of a batch, a chunk at a time to bound the memory.

        Args:
            features: the backbone's maps (N, C, H, W), by name.
            boxes: the boxes of each of the N images, R in all.
            keep_grid: whether the result has the pooled `grid`.

        Returns:
            The boxes' vectors, concatenated over the images, with an empty context (R, 0).
        """
        *starts, total = accumulate(map(len, boxes), initial=0)
        size, results = CHUNK * len(boxes), []
        for low in range(0, max(total, 1), size):
            chunk = [
                b[max(low - start, 0) : max(low + size - start, 0)]
                for b, start in zip(boxes, starts, strict=True)
            ]
            grid = self.pool(features, chunk)
            fc7, code, *hint = self.encode(grid, features, chunk)
            regions = RegionCodes(fc7, code, code[:, :0], *hint)
            results.append(regions._replace(grid=grid) if keep_grid else regions)
        regions = concatenate(results)
        return regions._replace(code=self.norm(regions.code))

    def pool(self, features: Features, boxes: list[Boxes]) -> Tensor:
        """Return the grid (R, C, P, P) of each box."""
        if self.inclusive_corners:
            boxes = [Boxes(b.tensor - b.tensor.new_tensor([0, 0, 1, 1])) for b in boxes]
        # ROIAlign casts the boxes to the maps' dtype, and bfloat16 would shift them by pixels.
        return self.pooler([features[name].float() for name in self.in_features], boxes)


@ENCODER_REGISTRY.register()
class FCEncoder(RegionEncoder):
    """The papers' encoder: VGG's fc6 and fc7, and a linear layer fc8 that gives the code.

    Beyond the papers, the maps in MODEL.DENSECAP.EXTRA_FEATURES are pooled as further inputs to fc6
    and fc8, and those in HINT_FEATURES are also projected and summed into the region's hint.
    """

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__(cfg, input_shape)
        options, grid = cfg.MODEL.DENSECAP, self.grid_shape
        sides = dict(options.EXTRA_FEATURES)
        if sides:
            check_features("MODEL.DENSECAP.EXTRA_FEATURES", list(sides), input_shape)
        sizes = {name: input_shape[name].channels * side**2 for name, side in sides.items()}
        extra = sum(sizes.values())
        self.fc6 = Linear(grid.channels * grid.height * grid.width + extra, self.fc_dim)
        self.fc7 = Linear(self.fc_dim, self.fc_dim)
        self.fc8 = nn.Linear(self.fc_dim + extra, self.dim)
        layer_norm = nn.LayerNorm(self.fc_dim, elementwise_affine=False)
        self.fc_norm = layer_norm if options.LAYER_NORM else nn.Identity()
        self.dropout = nn.Dropout(options.DROPOUT)

        self.extra_poolers, self.hints = nn.ModuleDict(), nn.ModuleDict()
        for name, side in sides.items():
            scales = [1 / input_shape[name].stride]
            self.extra_poolers[name] = ROIPooler(side, scales, 3, "ROIAlignV2")
        for name in options.HINT_FEATURES:
            size = choose("MODEL.DENSECAP.HINT_FEATURES", name, sizes)
            self.hints[name] = nn.Linear(size, self.dim, bias=False)
        for weight in self.hints.parameters():
            nn.init.zeros_(weight)

    def encode(self, grid: Tensor, features: Features, boxes: list[Boxes]) -> tuple[Tensor, ...]:
        extra = {
            name: pooler([features[name].float()], boxes).flatten(1)
            for name, pooler in self.extra_poolers.items()
        }
        pooled = cat([grid.flatten(1), *extra.values()], dim=1)
        fc6 = self.dropout(self.fc_norm(self.fc6(pooled)).relu())
        fc7 = self.dropout(self.fc_norm(self.fc7(fc6)).relu())
        code = self.fc8(cat([fc7, *extra.values()], dim=1))
        # Scaled down, since each AdamW step would otherwise change every word's logit too much.
        hints = [layer(extra[name]) / 4 for name, layer in self.hints.items()]
        return (fc7, code, torch.stack(hints).sum(dim=0)) if hints else (fc7, code)

    def initialise(self, std: float) -> None:
        draw_normal(self.fc8, std)


def build_encoder(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> RegionEncoder:
    name = cfg.MODEL.DENSECAP.ENCODER.NAME
    return registered("MODEL.DENSECAP.ENCODER.NAME", name, ENCODER_REGISTRY)(cfg, input_shape)


def check_features(option: str, names: Sequence[str], shapes: dict[str, ShapeSpec]) -> None:
    if not names or not set(names) <= set(shapes):
        raise DenseCapError(
            f"{option} is {list(names)}, but the backbone gives {list(shapes)}. Choose among those."
        )
