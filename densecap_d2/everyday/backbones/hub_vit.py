"""Any vision transformer from huggingface.co as a frozen trunk."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor
from torch.nn import functional as F

from ...checkpoint.hub import load_pretrained
from ...errors import DenseCapError
from ...modeling.backbones.feature_cache import without_padding
from ...modeling.lazy import LOADING, loaded_once
from ...modeling.precision import frozen_dtype
from ...structures import Pixels

STRIDE = 16  # ROIPooler needs a power of two, so images are scaled until a patch has this size.


class HubViT(Backbone):
    """Concatenates the patch features of chosen layers of a pretrained vision transformer.

    The transformer is loaded on first use. It is not registered as a submodule, so it stays frozen
    and out of checkpoints.
    """

    def __init__(
        self,
        *,
        name: str,
        layers: Sequence[int],
        revision: str = "",
        bfloat16: bool = False,
        feature: str = "vit",
        section: str = "MODEL.VIT",
        width: int | None = None,
        pixels: Pixels | None = None,
    ) -> None:
        """
        Args:
            name: the model's name on the hub, or a folder.
            layers: the layers to read, counted from 1.
            revision: the hub's commit, if not the pinned or the latest one.
            bfloat16: whether to compute in bfloat16 on devices where that is fast.
            feature: the key of the output feature map.
            section: the config node that holds these options, for error messages.
            width: the size of a patch's features. By default it is read from the model's config.
            pixels: the input normalisation. By default it is read from the model's image processor.
        """
        super().__init__()
        self.name, self.revision, self.section = name, revision, section
        self.layers = layers
        self.bfloat16 = bfloat16
        self.feature = feature
        self.width = width or _vision_part(self._load("AutoConfig"), "config").hidden_size
        if pixels is None:
            processor = self._load("AutoImageProcessor")
            pixels = Pixels.from_unit_rgb(processor.image_mean, processor.image_std)
        self.pixels = pixels

    def extra_repr(self) -> str:
        return f"{self.name}, layers {self.layers}, as {self.feature}, bfloat16 {self.bfloat16}"

    @torch.no_grad()
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Encode each image without the batch's padding.

        Args:
            images: (N, 3, H, W), normalised, and padded with zeros at the right and bottom.

        Returns:
            One map (N, len(layers) * width, H / 16, W / 16) under the key `feature`. It is zero
            over the padding.
        """
        if torch.jit.is_tracing():  # For ONNX export, which has one picture and so no padding.
            return self._encode(images)
        # Attention would spread a batch's padding over the whole picture.
        return without_padding(self._encode, images, STRIDE)

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {self.feature: ShapeSpec(channels=self.width * len(self.layers), stride=STRIDE)}

    @property
    def size_divisibility(self) -> int:
        return STRIDE

    def frozen_state(self) -> dict[str, Tensor]:
        """Return the transformer's weights, which the feature cache hashes to identify it.

        With `bfloat16` they are rounded to that type, so that the hash is the same before and after
        the first forward pass casts the network.
        """
        return {k: v.bfloat16() if self.bfloat16 else v for k, v in self.net.state_dict().items()}

    def _encode(self, images: Tensor) -> dict[str, Tensor]:
        with LOADING:
            net = self.net.to(images.device, frozen_dtype(images.device, self.bfloat16))
        rows, columns = (side // STRIDE for side in images.shape[2:])
        if (patch := net.config.patch_size) != STRIDE:
            size = rows * patch, columns * patch
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        # Some networks resize their position embeddings to the image only if this flag is passed.
        flags = inspect.signature(net.forward).parameters.keys() & {"interpolate_pos_encoding"}
        images = images.to(net.dtype)
        states = net(images, output_hidden_states=True, **dict.fromkeys(flags, True)).hidden_states
        norm = _last_norm(net)
        # Class and register tokens, however many, come before the patches.
        patches = torch.cat([norm(states[i][:, -rows * columns :]) for i in self.layers], dim=2)
        return {self.feature: patches.float().unflatten(1, (rows, columns)).permute(0, 3, 1, 2)}

    @loaded_once
    def net(self) -> Any:
        net = _vision_part(self._load("AutoModel", dtype=torch.float), "model")
        config = net.config
        if (
            not hasattr(config, "patch_size")
            or hasattr(config, "window_size")
            or not _last_norm(net)
        ):
            raise DenseCapError(
                f"{self.name} is not a plain vision transformer. "
                f"Set {self.section}.NAME to one such as facebook/dinov2-small."
            )
        if config.hidden_size != self.width or max(self.layers) > config.num_hidden_layers:
            raise DenseCapError(
                f"{self.name} has {config.num_hidden_layers} layers of width "
                f"{config.hidden_size}. Set the options under {self.section} to fit."
            )
        return net.eval().requires_grad_(False)

    def _load(self, kind: str, **options: Any) -> Any:
        return load_pretrained(kind, self.name, f"{self.section}.NAME", self.revision, **options)


def _last_norm(net: Any) -> Any:
    names = ("layernorm", "post_layernorm", "norm")
    return next((getattr(net, name) for name in names if hasattr(net, name)), None)


def _vision_part(whole: Any, kind: str) -> Any:
    """Return the vision tower of a model or config, or `whole` itself if it has no towers.

    `kind` is "model" or "config".
    """
    return getattr(whole, f"vision_{kind}", whole)
