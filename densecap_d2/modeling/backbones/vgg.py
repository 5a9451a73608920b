"""The papers' backbone."""

from collections.abc import Sequence

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ..layers import Conv3x3, MaxPool2x2


class VGG(Backbone):
    """VGG up to the ReLU of its last convolution. `features` is numbered as in torchvision."""

    imagenet_weights = "vgg16.tv_in1k"
    brings_fc = True

    def __init__(
        self, *, in_channels: int, widths: Sequence[int], depths: Sequence[int], freeze_at: int
    ) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            if stage > 0:
                self.features.append(MaxPool2x2())
            for _ in range(depth):
                conv = Conv3x3(in_channels, width)
                nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
                self.features.append(conv.requires_grad_(stage >= freeze_at))
                self.features.append(nn.ReLU(inplace=True))
                in_channels = width
        self._name = f"conv{len(widths)}"
        self._shape = ShapeSpec(channels=widths[-1], stride=2 ** (len(widths) - 1))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Compute the last feature map.

        Args:
            images: (N, 3, H, W), normalised.

        Returns:
            One map, which for VGG-16 is "conv5" (N, 512, H / 16, W / 16).
        """
        return {self._name: self.features(images)}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {self._name: self._shape}


@BACKBONE_REGISTRY.register()
def build_vgg_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> VGG:
    return VGG(
        in_channels=input_shape.channels,
        widths=cfg.MODEL.VGG.WIDTHS,
        depths=cfg.MODEL.VGG.DEPTHS,
        freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT,
    )
