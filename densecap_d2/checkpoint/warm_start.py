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
from .model_file import WORDS_KEYS, ModelFile, State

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
    new = [key for key in model.state_dict() if key not in taken and key not in WORDS_KEYS]
    if model.trunk.state_dict() and any(key.startswith(_FROM_IMAGENET) for key in new):
        load_imagenet(_with_gains_of_trunk(cfg, taken), model)
    if taken:
        model.load_state_dict(taken, strict=False)
        modules = dict.fromkeys(key.rpartition(".")[0] or key for key in new)
        logger.info(
            "Warm start from %s. New weights: %s", cfg.MODEL.WEIGHTS, ", ".join(modules) or "none"
        )
    return new


def adopt_decoder(model: nn.Module, name: str, old: State) -> State:
    """Let the decoder in the module `name` choose which of the old decoder's weights it takes.

    Returns:
        Those weights, and all in `old` that are not the decoder's.
    """
    decoder: Any = model.get_submodule(name)
    prefix = f"{name}."
    its_own = {key.removeprefix(prefix): v for key, v in old.items() if key.startswith(prefix)}
    others = {key: value for key, value in old.items() if not key.startswith(prefix)}
    return others | {prefix + key: value for key, value in decoder.adopt(its_own).items()}


def submodules(model: nn.Module, option: str, names: Iterable[str]) -> list[nn.Module]:
    """Return the modules with these dotted names. An unknown name is an error about `option`."""
    modules = dict(model.named_modules())
    if unknown := [name for name in names if name not in modules]:
        raise DenseCapError(
            f"{option} names {unknown[0]!r}, which is no module of this model. "
            f"Use one of {', '.join(dict(model.named_children()))}, or a part of those."
        )
    return [modules[name] for name in names]


def _with_gains_of_trunk(cfg: CfgNode, taken: State) -> CfgNode:
    """If the trunk comes from MODEL.WEIGHTS, return a config that scales a new fc6 to fit it."""
    if any(key.startswith("backbone.") for key in taken):
        file = ModelFile.named_by(cfg)
        if file.trained_with:
            cfg = cfg.clone()
            cfg.merge_from_list(["MODEL.VGG.GAINS", file.config().MODEL.VGG.GAINS])
    return cfg


def _fitting_weights(cfg: CfgNode, model: Any) -> State:
    path = find_model(cfg.MODEL.WEIGHTS)
    if not path.exists():
        raise DenseCapError(
            f"{path}: no such file. This run starts from that model: train it first, or set "
            'MODEL.WEIGHTS to where it is, or to "" to start from ImageNet weights.'
        )
    old = {} if path.suffix == ".pkl" else ModelFile.read(path).state
    if old.keys().isdisjoint(WORDS_KEYS):
        raise DenseCapError(
            f"{path} holds no dense-captioning model. If it has ImageNet weights, give it as "
            "MODEL.BACKBONE.WEIGHTS in place of MODEL.WEIGHTS."
        )
    submodules(model, "SOLVER.FRESH_MODULES", cfg.SOLVER.FRESH_MODULES)
    fresh = (*WORDS_KEYS, *(f"{name}." for name in cfg.SOLVER.FRESH_MODULES))
    offered, current = model.adopt(old), model.state_dict()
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
