"""A frozen DINOv2 as a backbone, with a small neck and a map of colours."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import DenseCapError
from .colour import ColourMap
from .feature_cache import without_padding
from .hub import load_pretrained

PATCH = 14
STRIDE = 16  # ROIPooler needs a power of two, so images are scaled by 14 / 16 on the way in.


class DINOv2(Backbone):
    """Some layers' patch features, stacked. The network comes from the hub on first use.

    It is no submodule, so it stays frozen and out of checkpoints.
    """

    def __init__(self, *, name: str, layers: Sequence[int], width: int) -> None:
        super().__init__()
        self.name = name
        self.layers = layers
        self.width = width

    def extra_repr(self) -> str:
        return f"{self.name}, layers {self.layers}"

    @torch.no_grad()
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        # Attention would spread a batch's padding over the whole picture.
        return without_padding(self._encode, images, STRIDE)

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"dinov2": ShapeSpec(channels=self.width * len(self.layers), stride=STRIDE)}

    @property
    def size_divisibility(self) -> int:
        return STRIDE

    def _encode(self, image: Tensor) -> dict[str, Tensor]:
        rows, columns = (side // STRIDE for side in image.shape[2:])
        image = F.interpolate(
            image, (rows * PATCH, columns * PATCH), mode="bilinear", antialias=True
        )
        net = self._net.to(image.device)
        states = net(image, output_hidden_states=True).hidden_states
        layers = [F.layer_norm(net.layernorm(states[i][:, 1:]), [self.width]) for i in self.layers]
        patches = torch.cat(layers, dim=2)
        return {"dinov2": patches.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)}

    @cached_property
    def _net(self) -> Any:
        net = load_pretrained("AutoModel", self.name, "MODEL.DINOV2.NAME").eval()
        if net.config.hidden_size != self.width or max(self.layers) > net.config.num_hidden_layers:
            raise DenseCapError(
                f"{self.name} has {net.config.num_hidden_layers} layers of width "
                f"{net.config.hidden_size}. Set MODEL.DINOV2.LAYERS and WIDTH to fit."
            )
        return net


class DINOv2Neck(Backbone):
    """Gives "p4", learned from DINOv2's layers; "dinov2", the last as it is; and "colour"."""

    def __init__(
        self,
        *,
        bottom_up: DINOv2,
        colour: ColourMap,
        channels: int,
        blocks: int,
        reads_colour: bool = False,
    ) -> None:
        super().__init__()
        self.bottom_up = bottom_up
        self.colour = colour
        self.channels = channels
        self.reduce = nn.Conv2d(bottom_up.output_shape()["dinov2"].channels, channels, 1)
        self.position = nn.Conv2d(2, channels, 1, bias=False)
        self.tint = (
            nn.Conv2d(colour.shape.channels, channels, 2, stride=2) if reads_colour else None
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GELU(), nn.Conv2d(channels, channels, 3, padding=1))
            for _ in range(blocks)
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        layers = self.bottom_up(images)["dinov2"]
        inside = layers[:, :1].ne(0) | layers[:, 1:2].ne(0)  # Padding is zero, and is kept so.
        where = [inside.cumsum(d) / inside.sum(d, keepdim=True).clamp(min=1) for d in (2, 3)]
        colour = self.colour(images)
        p4 = self.reduce(layers) + self.position(2 * torch.cat(where, dim=1) - 1)
        p4 = (p4 + self.tint(colour) if self.tint else p4) * inside
        for block in self.blocks:
            p4 = p4 + block(p4) * inside
        last = layers[:, -self.bottom_up.width :]
        return {"p4": p4, "dinov2": last, "colour": colour}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {
            "p4": ShapeSpec(channels=self.channels, stride=STRIDE),
            "dinov2": ShapeSpec(channels=self.bottom_up.width, stride=STRIDE),
            "colour": self.colour.shape,
        }

    @property
    def size_divisibility(self) -> int:
        return STRIDE


@BACKBONE_REGISTRY.register()
def build_dinov2_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> DINOv2Neck:
    options = cfg.MODEL.DINOV2
    return DINOv2Neck(
        bottom_up=DINOv2(name=options.NAME, layers=options.LAYERS, width=options.WIDTH),
        colour=ColourMap(mean=cfg.MODEL.PIXEL_MEAN, std=cfg.MODEL.PIXEL_STD),
        channels=cfg.MODEL.FPN.OUT_CHANNELS,
        blocks=options.NECK_BLOCKS,
        reads_colour=options.NECK_COLOUR,
    )
