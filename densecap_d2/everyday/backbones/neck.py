"""A small trained neck on a frozen vision transformer."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import choose
from ...structures import Pixels
from . import base_siglip
from .colour import ColourMap
from .hub_vit import STRIDE, HubViT


class Neck(Backbone):
    """Learns a feature map for the RPN and the ROI head from a frozen transformer's layers."""

    def __init__(
        self, *, bottom_up: HubViT, channels: int, blocks: int, reads_colour: bool, shrink: int = 1
    ) -> None:
        """
        Args:
            bottom_up: the frozen transformer.
            channels: the number of channels of the learned map, "p4".
            blocks: how many 3 x 3 convolutions mix neighbouring patches.
            reads_colour: whether the colour map is also an input to "p4".
            shrink: the factor by which images are downsampled before the transformer.
        """
        super().__init__()
        self.bottom_up, self.feature, self.width = bottom_up, bottom_up.feature, bottom_up.width
        self.shrink = choose("MODEL.VIT.SHRINK", shrink, {n: n for n in (1, 2, 4, 8)})
        self.colour = ColourMap(mean=bottom_up.pixels.mean, std=bottom_up.pixels.std)
        self.channels = channels
        self.reduce = nn.Conv2d(bottom_up.width * len(bottom_up.layers), channels, 1)
        self.position = nn.Conv2d(2, channels, 1, bias=False)
        colours = self.colour.shape.channels
        self.tint = nn.Conv2d(colours, channels, 2, stride=2) if reads_colour else None
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GELU(), nn.Conv2d(channels, channels, 3, padding=1))
            for _ in range(blocks)
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Compute the feature maps of a batch.

        Args:
            images: (N, 3, H, W), normalised, and padded with zeros.

        Returns:
            A dict of these maps, where h and w are H and W divided by 16 * `shrink`:

            "p4": (N, channels, h, w), the learned map.
            "patches": (N, width, h, w), the last of the trunk's chosen layers.
            "vit": the same map, layer-normalised. The key is the trunk's `feature`, so it is
                "dinov2" for `build_dinov2_backbone`.
            "early": (N, width, h, w), the first of the chosen layers, layer-normalised.
            "colour": (N, colours, 2h, 2w), the output of `ColourMap`.
        """
        name, width = self.feature, self.width
        images = F.avg_pool2d(images, self.shrink) if self.shrink > 1 else images
        patches = self.bottom_up(images)[name]
        # The trunk's features are zero over the batch's padding. This mask keeps "p4" zero there.
        inside = (patches[:, :1].ne(0) | patches[:, 1:2].ne(0)).long()
        each_layer = patches.permute(0, 2, 3, 1).unflatten(3, (-1, width))
        layers = F.layer_norm(each_layer, [width]).flatten(3).permute(0, 3, 1, 2)
        where = [inside.cumsum(d) / inside.sum(d, keepdim=True).clamp(min=1) for d in (2, 3)]
        colour = self.colour(images)
        p4 = self.reduce(layers) + self.position(2 * torch.cat(where, dim=1) - 1)
        p4 = (p4 + self.tint(colour) if self.tint else p4) * inside
        for block in self.blocks:
            p4 = p4 + block(p4) * inside
        return {
            "p4": p4,
            name: layers[:, -width:],
            "patches": patches[:, -width:],
            "early": layers[:, :width],
            "colour": colour,
        }

    def output_shape(self) -> dict[str, ShapeSpec]:
        stride, colour = self.size_divisibility, self.colour.shape
        layer = ShapeSpec(channels=self.width, stride=stride)
        return {
            "p4": ShapeSpec(channels=self.channels, stride=stride),
            **dict.fromkeys([self.feature, "patches", "early"], layer),
            "colour": ShapeSpec(channels=colour.channels, stride=colour.stride * self.shrink),
        }

    @property
    def size_divisibility(self) -> int:
        return STRIDE * self.shrink


@BACKBONE_REGISTRY.register()
def build_hub_vit_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Neck:
    options = cfg.MODEL.VIT
    kind = base_siglip.BaseSiglip if options.NAME == base_siglip.NAME else HubViT
    trunk = kind(
        name=options.NAME,
        layers=options.LAYERS,
        revision=options.REVISION,
        bfloat16=options.BFLOAT16,
    )
    return _build_neck(cfg, options, trunk, options.SHRINK)


@BACKBONE_REGISTRY.register()
def build_dinov2_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Neck:
    options = cfg.MODEL.DINOV2
    trunk = HubViT(
        name=options.NAME,
        layers=options.LAYERS,
        feature="dinov2",
        section="MODEL.DINOV2",
        width=options.WIDTH,
        pixels=Pixels(cfg.INPUT.FORMAT, cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD),
    )
    return _build_neck(cfg, options, trunk)


def _build_neck(cfg: CfgNode, options: CfgNode, trunk: HubViT, shrink: int = 1) -> Neck:
    return Neck(
        bottom_up=trunk,
        channels=cfg.MODEL.FPN.OUT_CHANNELS,
        blocks=options.NECK_BLOCKS,
        reads_colour=options.NECK_COLOUR,
        shrink=shrink,
    )
