"""Initialising a model for training, from another dense-captioning model or from ImageNet."""

import logging
from collections.abc import Iterable
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from ..errors import DenseCapError
from .fit import OPTIONAL
from .imagenet import load_imagenet
from .locations import find_model
from .model_file import DECODER, WORDS_KEY, ModelFile, State

logger = logging.getLogger(__name__)

_FROM_IMAGENET = ("backbone.", "roi_heads.encoder.fc6.", "roi_heads.encoder.fc7.")


def initialise(cfg: CfgNode, model: Any) -> list[str]:
    """Load the tensors of MODEL.WEIGHTS that match the model's in name and shape.

    Modules in SOLVER.FRESH_MODULES are skipped. If any tensor of the backbone, fc6 or fc7 has no
    match, MODEL.BACKBONE.WEIGHTS is loaded first.

    Returns:
        The keys of the model's state dict that were not taken from MODEL.WEIGHTS.
    """
    taken = _fitting_weights(cfg, model) if cfg.MODEL.WEIGHTS else {}
    new = [key for key in model.state_dict() if key not in taken and key != WORDS_KEY]
    if model.trunk.state_dict() and any(key.startswith(_FROM_IMAGENET) for key in new):
        load_imagenet(cfg, model)
    if taken:
        model.load_state_dict(taken, strict=False)
        modules = dict.fromkeys(key.rpartition(".")[0] or key for key in new)
        logger.info(
            "Warm start from %s. New weights: %s", cfg.MODEL.WEIGHTS, ", ".join(modules) or "none"
        )
    return new


def submodules(model: nn.Module, option: str, names: Iterable[str]) -> list[nn.Module]:
    """Return the modules with these dotted names. An unknown name is an error about `option`."""
    modules = dict(model.named_modules())
    if unknown := [name for name in names if name not in modules]:
        raise DenseCapError(
            f"{option} names {unknown[0]!r}, which is no module of this model. "
            "Use names such as proposal_generator or roi_heads.decoder.classifier."
        )
    return [modules[name] for name in names]


def _fitting_weights(cfg: CfgNode, model: Any) -> State:
    path = find_model(cfg.MODEL.WEIGHTS)
    if not path.exists():
        raise DenseCapError(
            f"{path}: no such file. This run starts from that model: train it first, or set "
            'MODEL.WEIGHTS to where it is, or to "" to start from ImageNet weights.'
        )
    old = {} if path.suffix == ".pkl" else ModelFile.read(path).state
    if WORDS_KEY not in old:
        raise DenseCapError(
            f"{path} holds no dense-captioning model. If it has ImageNet weights, give it as "
            "MODEL.BACKBONE.WEIGHTS in place of MODEL.WEIGHTS."
        )
    submodules(model, "SOLVER.FRESH_MODULES", cfg.SOLVER.FRESH_MODULES)
    fresh = (WORDS_KEY, *(f"{name}." for name in cfg.SOLVER.FRESH_MODULES))
    # The new decoder chooses which of the old decoder's weights it can reuse.
    old_decoder = {k.removeprefix(DECODER): v for k, v in old.items() if k.startswith(DECODER)}
    offered = {k: v for k, v in old.items() if not k.startswith(DECODER)}
    offered |= {DECODER + k: v for k, v in model.roi_heads.decoder.adopt(old_decoder).items()}
    current = model.state_dict()
    taken = {
        key: offered[key]
        for key, value in current.items()
        if key in offered and offered[key].shape == value.shape and not key.startswith(fresh)
    }
    backbone = [key for key in current if key.startswith("backbone.") and not key.startswith(fresh)]
    if not all(key in taken or key.startswith(tuple(OPTIONAL)) for key in backbone):
        raise DenseCapError(
            f"{path} has another backbone than this config. Use the config that it was trained "
            'with, or add "backbone" to SOLVER.FRESH_MODULES.'
        )
    # Skip the old pixel normalisation if the backbone is fresh, or is a hub model with its own.
    if "backbone." in fresh or cfg.MODEL.BACKBONE.NAME == "build_hub_vit_backbone":
        taken = {key: value for key, value in taken.items() if not key.startswith("pixel_")}
    return taken
