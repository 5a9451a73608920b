"""Starting a backbone from ImageNet weights, with the pixel normalisation that they expect."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import ResNet
from torch import Tensor, nn

from ..errors import DenseCapError, first_line
from ..structures import Pixels
from .caffemodel import read_caffemodel
from .causes import raise_if_local
from .detectron2_weights import load_detectron2_weights
from .hub import PINNED
from .locations import local_path
from .model_file import ModelFile, State

logger = logging.getLogger(__name__)

# The values of Caffe's Faster R-CNN, which the JIVC authors use with Caffe's VGG-16.
CAFFE_PIXELS = Pixels("BGR", (102.9801, 115.9465, 122.7717), (1.0, 1.0, 1.0))
TORCHVISION_PIXELS = Pixels("RGB", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))

# Maps the names that torchvision and timm give VGG's fully connected layers to ours.
_VGG_FC = {
    "classifier.0": "fc6",
    "classifier.3": "fc7",
    "pre_logits.fc1": "fc6",
    "pre_logits.fc2": "fc7",
}
# Substitutions, applied in order, that turn torchvision's and timm's ResNet keys into Detectron2's.
_RESNET_NAMES = (
    (r"^(conv|bn)1", r"stem.\g<1>1"),
    (r"^layer(\d)", lambda found: f"res{int(found[1]) + 1}"),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)
_FILE_ENDINGS = (".bin", ".caffemodel", ".pkl", ".pt", ".pth", ".safetensors")


def load_imagenet(cfg: CfgNode, model: Any) -> None:
    """Load MODEL.BACKBONE.WEIGHTS into the trunk, which is the backbone without its FPN or neck.

    A VGG's fc6 and fc7 are loaded into the region encoder. With MODEL.BACKBONE.PIXELS_FROM_WEIGHTS,
    the model also takes on the weights' pixel normalisation, unless they are a .pkl file.
    """
    name = cfg.MODEL.BACKBONE.WEIGHTS
    if not name or not model.trunk.state_dict():
        return
    # modeling/backbones/__init__.py lists the optional attributes that are read from a trunk below.
    # Detectron2's ResNet has none of them, so `_ResNetWeights` supplies them.
    declared = _ResNetWeights(cfg) if isinstance(model.trunk, ResNet) else model.trunk
    if name == "imagenet" and not (name := getattr(declared, "imagenet_weights", "")):
        raise DenseCapError(
            f"No ImageNet weights are known for {cfg.MODEL.BACKBONE.NAME}. "
            'Set MODEL.BACKBONE.WEIGHTS to a file, or to "" for random weights.'
        )
    logger.info("Starting the backbone from %s", name)
    if name.endswith(".pkl"):  # Detectron2's format. The config's pixel normalisation applies.
        _require(load_detectron2_weights(model.trunk, local_path(name)), name)
        return
    state, pixels = _read(name, getattr(declared, "file_pixels", TORCHVISION_PIXELS))
    if getattr(declared, "brings_fc", False):
        _load_fc(model.encoder, state, name)
    state = getattr(declared, "rename", dict)(state)
    wanted = {k: v for k, v in model.trunk.state_dict().items() if "num_batches_tracked" not in k}
    _require([k for k, v in wanted.items() if k not in state or state[k].shape != v.shape], name)
    model.trunk.load_state_dict({key: state[key] for key in wanted}, strict=False)
    if cfg.MODEL.BACKBONE.PIXELS_FROM_WEIGHTS:
        model.set_pixels(pixels)
        if getattr(declared, "brings_fc", False) and pixels != CAFFE_PIXELS:
            _rescale_vgg(model, cfg.MODEL.VGG.GAINS)


@torch.no_grad()
def _rescale_vgg(model: Any, gains: Sequence[float]) -> None:
    """Multiply the outputs of the trunk, fc6 and fc7 by these factors, and change nothing else."""
    if len(gains) != 3 or min(gains) <= 0:
        raise DenseCapError(f"MODEL.VGG.GAINS is {gains}. Give three positive numbers.")
    # The first convolution takes the trunk's whole gain, so that the later ones learn as before.
    convs = [layer for layer in model.trunk.modules() if isinstance(layer, nn.Conv2d)]
    layers: list[tuple[Any, float]] = [(conv, gains[0]) for conv in convs]
    if hasattr(model.encoder, "fc6"):
        layers += zip((model.encoder.fc6, model.encoder.fc7), gains[1:], strict=True)
    gain_of_input = 1.0
    for layer, gain in layers:
        layer.weight *= gain / gain_of_input
        layer.bias *= gain
        gain_of_input = gain


class _ResNetWeights:
    """Supplies `imagenet_weights` and `rename` for Detectron2's ResNet, which lacks them."""

    def __init__(self, cfg: CfgNode) -> None:
        self.options = cfg.MODEL.RESNETS
        self.imagenet_weights = f"detectron2://ImageNetPretrained/MSRA/R-{self.options.DEPTH}.pkl"

    def rename(self, state: State) -> State:
        if self.options.STRIDE_IN_1X1 and self.options.DEPTH >= 50:
            raise DenseCapError(
                "The ResNet in MODEL.BACKBONE.WEIGHTS strides in its 3 x 3 convolutions. "
                "Set MODEL.RESNETS.STRIDE_IN_1X1 False."
            )
        for pattern, replacement in _RESNET_NAMES:
            state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
        return state


def caffe_vgg_state(layers: dict[str, list[Tensor]]) -> State:
    """Return the convolutions, fc6 and fc7 of a Caffe VGG, named as in torchvision."""
    convs = sorted(name for name in layers if re.fullmatch(r"conv\d_\d", name))
    # A ReLU follows each convolution, and a pool each stage.
    names = {name: f"features.{2 * i + int(name[4]) - 1}" for i, name in enumerate(convs)}
    state = {}
    for layer, name in (names | {"fc6": "classifier.0", "fc7": "classifier.3"}).items():
        if len(layers.get(layer, ())) == 2:
            weight, bias = layers[layer]  # Older files give every blob four axes.
            state[f"{name}.weight"] = weight if layer in convs else weight.flatten(0, -2)
            state[f"{name}.bias"] = bias.flatten()
    return state


def _read(name: str, file_pixels: Pixels) -> tuple[State, Pixels]:
    if not name.endswith(_FILE_ENDINGS) and not Path(name).is_file():
        return _download(name), timm_pixels(name)
    if name.endswith(".caffemodel"):
        return caffe_vgg_state(read_caffemodel(local_path(name))), CAFFE_PIXELS
    return ModelFile.read(local_path(name)).state, file_pixels


def _download(name: str) -> State:
    import timm

    try:
        known = timm.get_pretrained_cfg(model := name.removeprefix("timm/"))
        repository = known.hf_hub_id if known else None
        at = {"hf_hub_id": f"{repository}@{PINNED[repository]}"} if repository in PINNED else {}
        return timm.create_model(model, pretrained=True, pretrained_cfg_overlay=at).state_dict()
    except Exception as error:  # timm and the hub's client raise many kinds.
        raise_if_local(error, name)
        raise DenseCapError(
            f"Cannot get the ImageNet weights {name} from huggingface.co ({first_line(error)}). "
            "Check the name and the network, or set MODEL.BACKBONE.WEIGHTS to a file."
        ) from error


def timm_pixels(name: str) -> Pixels:
    """Return the pixel normalisation of a timm model, or torchvision's if timm does not know it."""
    import timm

    if (known := timm.get_pretrained_cfg(name.removeprefix("timm/"))) is None:
        return TORCHVISION_PIXELS
    return Pixels.from_unit_rgb(known.mean, known.std)


def _load_fc(encoder: nn.Module, state: State, name: str) -> None:
    for source, target in _VGG_FC.items():
        if f"{source}.weight" in state and hasattr(encoder, target):
            weight = state[f"{source}.weight"].flatten(1)  # timm has them as convolutions.
            layer = getattr(encoder, target)
            if weight.shape != layer.weight.shape:
                logger.warning("fc6 and fc7 start at random: in %s they have another size.", name)
                return
            layer.load_state_dict({"weight": weight, "bias": state[f"{source}.bias"]})


def _require(missing: list[str], name: str) -> None:
    if missing:
        raise DenseCapError(
            f"{name} does not fit the backbone: {len(missing)} tensors, such as {missing[0]}, are "
            "missing or of another shape. Set MODEL.BACKBONE.WEIGHTS to this architecture's."
        )
