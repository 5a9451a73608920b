"""Giving a new model its first weights."""

import logging
from collections.abc import Iterable, Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..errors import DenseCapError
from ..modeling import DenseCapRCNN
from ..modeling.decoder import vocabulary_from
from ..modeling.weights import OPTIONAL, WORDS_KEY, read_checkpoint
from .imagenet import load_imagenet
from .model_file import find_model

logger = logging.getLogger(__name__)

# Tensors with one row for each token.
_PER_TOKEN = ("roi_heads.decoder.embedding.", "roi_heads.decoder.classifier.")
_FROM_IMAGENET = ("backbone.", "roi_heads.encoder.fc6.", "roi_heads.encoder.fc7.")


def initialise(cfg: CfgNode, model: DenseCapRCNN) -> list[str]:
    """Take what fits from MODEL.WEIGHTS, over ImageNet's. Returns the keys that it did not give."""
    taken = _fitting_weights(cfg, model) if cfg.MODEL.WEIGHTS else {}
    new = [key for key in model.state_dict() if key not in taken and key != WORDS_KEY]
    if any(key.startswith(_FROM_IMAGENET) for key in new):
        load_imagenet(cfg, model)
    if taken:
        model.load_state_dict(taken, strict=False)
        modules = dict.fromkeys(key.rpartition(".")[0] or key for key in new)
        logger.info(
            "Warm start from %s. New weights: %s", cfg.MODEL.WEIGHTS, ", ".join(modules) or "none"
        )
    return new


def submodules(model: nn.Module, option: str, names: Iterable[str]) -> list[nn.Module]:
    modules = dict(model.named_modules())
    if unknown := [name for name in names if name not in modules]:
        raise DenseCapError(
            f"{option} names {unknown[0]!r}, which is no module of this model. "
            "Use names such as proposal_generator or roi_heads.decoder.classifier."
        )
    return [modules[name] for name in names]


def _fitting_weights(cfg: CfgNode, model: DenseCapRCNN) -> dict[str, Tensor]:
    path = find_model(cfg.MODEL.WEIGHTS)
    if not path.exists():
        raise DenseCapError(
            f"{path}: no such file. This run starts from that model: train it first, or set "
            'MODEL.WEIGHTS to where it is, or to "" to start from ImageNet weights.'
        )
    old = {} if path.suffix == ".pkl" else read_checkpoint(path)["model"]
    if WORDS_KEY not in old:
        raise DenseCapError(
            f"{path} holds no dense-captioning model. If it has ImageNet weights, give it as "
            "MODEL.BACKBONE.WEIGHTS in place of MODEL.WEIGHTS."
        )
    submodules(model, "SOLVER.FRESH_MODULES", cfg.SOLVER.FRESH_MODULES)
    fresh = (WORDS_KEY, *(f"{name}." for name in cfg.SOLVER.FRESH_MODULES))
    old_ids, ids = vocabulary_from(old[WORDS_KEY]).ids, model.roi_heads.decoder.vocabulary.ids
    shared = [(i, old_ids[word]) for word, i in ids.items() if word in old_ids]
    logger.info("%d of the %d words are in %s too.", len(shared) - 2, len(ids) - 2, path)
    current = model.state_dict()
    taken = {
        key: adapted
        for key, value in current.items()
        if key in old and not key.startswith(fresh)
        if (adapted := _adapt(key, old[key], value, shared)) is not None
    }
    backbone = [key for key in current if key.startswith("backbone.") and not key.startswith(fresh)]
    if not all(key in taken or key.startswith(tuple(OPTIONAL)) for key in backbone):
        raise DenseCapError(
            f"{path} has another backbone than this config. Use the config that it was trained "
            'with, or add "backbone" to SOLVER.FRESH_MODULES.'
        )
    if "backbone." in fresh:  # The normalisation belongs to the backbone.
        taken = {key: value for key, value in taken.items() if not key.startswith("pixel_")}
    return taken


def _adapt(key: str, old: Tensor, new: Tensor, shared: Sequence[tuple[int, int]]) -> Tensor | None:
    """`old` in the shape of `new`, where that has a meaning."""
    old = old.to(new)
    if key.startswith(_PER_TOKEN) and old.shape[1:] == new.shape[1:]:
        rows, old_rows = torch.tensor(shared, device=new.device).T
        return new.index_copy(0, rows, old[old_rows])
    if key.endswith("weight_ih_l0") and new.shape == (len(old), 2 * old.shape[1]):
        # An LSTM gains guidance. With zero weights for it, it starts as it was.
        logger.info("%s keeps its weights, and those for the guidance are new.", key)
        return torch.cat([old, torch.zeros_like(old)], dim=1)
    return old if old.shape == new.shape else None
