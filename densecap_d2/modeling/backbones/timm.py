"""The convolutional networks of timm as Detectron2 backbones."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from torch import Tensor
from torch.nn import functional as F

from ...checkpoint.imagenet import timm_pixels
from ...errors import DenseCapError, first_line


class TimmBackbone(Backbone):
    """Returns a timm model's feature maps at chosen strides. Batch-norm statistics stay fixed."""

    @torch.inference_mode(False)  # `_freeze_through` needs autograd, and so does training.
    def __init__(self, *, name: str, strides: Sequence[int], freeze_at: int) -> None:
        import timm  # Imported here because that takes seconds.

        super().__init__()
        self.name = self.imagenet_weights = name
        try:
            self.file_pixels = timm_pixels(name)
            with torch.device("meta"):
                maps = timm.create_model(name, features_only=True).feature_info
        except (RuntimeError, ValueError) as error:
            raise DenseCapError(
                f"MODEL.TIMM.NAME: timm cannot build {name!r} ({first_line(error)}). "
                "Name a convolutional model from timm.list_models()."
            ) from error
        index_at = {stride: i for i, stride in enumerate(maps.reduction())}
        if not strides or not set(strides) <= set(index_at):
            raise DenseCapError(
                f"MODEL.TIMM.STRIDES is {list(strides)}, but {name} has feature maps at strides "
                f"{list(index_at)}. Choose among those."
            )
        self._indices = {f"stride{s}": index_at[s] for s in sorted(strides)}
        self._shapes = {
            key: ShapeSpec(channels=maps.channels()[i], stride=maps.reduction()[i])
            for key, i in self._indices.items()
        }
        depth = max(self._indices.values()) + 1
        indices = maps.out_indices[:depth]
        self.net = timm.create_model(name, features_only=True, out_indices=indices).eval()
        # As in Detectron2's ResNet, stage k ends at stride 2^k.
        if frozen := [i for stride, i in index_at.items() if stride <= 2**freeze_at and i < depth]:
            self._freeze_through(max(frozen))

    @torch.enable_grad()
    def _freeze_through(self, index: int) -> None:
        """Freeze every parameter that feature map `index` depends on, as found by autograd."""
        parameters = list(self.net.parameters())
        feature_map = self.net(torch.zeros(1, 3, 96, 96))[index]
        gradients = torch.autograd.grad(feature_map.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)

    def rename(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert the keys of a timm classifier's state dict to this backbone's keys."""
        # A timm feature extractor flattens its top level: "blocks.0" can become "blocks_0".
        names = {key.replace("_", "."): key for key in self.net.state_dict()}
        return {f"net.{names.get(k.replace('_', '.'), k)}": v for k, v in state.items()}

    def train(self, mode: bool = True) -> "TimmBackbone":
        self.training = mode  # The network inside stays in evaluation mode.
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Compute the feature maps of a batch.

        Args:
            images: (N, 3, H, W), normalised.

        Returns:
            For each stride s, a map (N, C, ceil(H / s), ceil(W / s)) under a key like "stride16".
        """
        maps = self.net(images.contiguous(memory_format=torch.channels_last))
        features = {}
        for key, i in self._indices.items():
            # Networks with unpadded convolutions, such as Inception, give slightly smaller maps.
            size = tuple(-(-side // self._shapes[key].stride) for side in images.shape[2:])
            fits = maps[i].shape[2:] == size
            features[key] = maps[i] if fits else F.interpolate(maps[i], size, mode="bilinear")
        return features

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self._shapes

    @property
    def size_divisibility(self) -> int:
        return max(shape.stride for shape in self._shapes.values())


class OpenFPN(FPN):
    """An FPN that also returns its `bottom_up` maps, for MODEL.DENSECAP.EXTRA_FEATURES."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Compute the FPN's maps, and keep the maps that they were built from.

        Args:
            images: (N, 3, H, W), normalised.

        Returns:
            Maps (N, C, H / stride, W / stride), under keys such as "p4" and "stride16".
        """
        maps: dict[str, Tensor] = {}
        with self.bottom_up.register_forward_hook(lambda _, __, output: maps.update(output)):
            return super().forward(images) | maps

    def output_shape(self) -> dict[str, ShapeSpec]:
        return super().output_shape() | self.bottom_up.output_shape()


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    return TimmBackbone(
        name=cfg.MODEL.TIMM.NAME,
        strides=cfg.MODEL.TIMM.STRIDES,
        freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT,
    )


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    trunk = build_timm_backbone(cfg, input_shape)
    return OpenFPN(
        bottom_up=trunk,
        in_features=list(trunk.output_shape()),
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
