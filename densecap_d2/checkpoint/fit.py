"""Refusing to predict with missing or mismatched weights, of which Detectron2 only warns."""

from typing import Any

import torch
from torch import nn

from ..errors import DenseCapError
from .model_file import WORDS_KEYS, State

# Maps the prefix of each optional layer to the key of a weight that always exists beside it. The
# layer's output is only added to another, so zero weights switch it off. If a checkpoint has the
# key but lacks the layer, the layer is loaded as zeros.
OPTIONAL = {
    "backbone.tint.": "backbone.reduce.weight",
    "roi_heads.encoder.hints.": "roi_heads.encoder.fc8.weight",
    "finder.encoder.hints.": "finder.encoder.fc8.weight",
}


class LoadTracker:
    """Records which weights were loaded into a model, through hooks on `load_state_dict`."""

    def __init__(self, model: nn.Module, design_difference: str | None) -> None:
        """Start tracking `model`, which may still gain modules.

        `design_difference` describes how the model's config differs from the one that the weights
        were trained with. It is None if they agree.
        """
        self._prefix = ""  # The model's place in the state dict, if it is part of a larger module.
        self._unloaded: set[str] | None = None  # The keys that no load has given. None for all.
        self._unused: list[str] = []
        self._difference = design_difference
        model.register_load_state_dict_pre_hook(self._note_prefix)
        model.register_load_state_dict_post_hook(self._note_loaded)

    def accept(self) -> None:
        """Make `check` pass. A model calls this in training, since it learns missing weights."""
        self._unloaded, self._unused, self._difference = set(), [], None

    def check(self, source: str) -> None:
        """Raise if any weight is missing or unexpected, or if the config differs from training's.

        `source` names the weights in the message.
        """
        lacks_words = self._unloaded is None or self._unloaded.intersection(WORDS_KEYS)
        if lacks_words and not self._difference:
            raise DenseCapError(
                f"{source} is empty, or holds no dense-captioning model. Before building the "
                "model, set MODEL.WEIGHTS to a file that training wrote."
            )
        keys = {"missing or of another shape": self._unloaded, "left over": self._unused}
        problems = [f"{len(k)} tensors are {what} ({min(k)})" for what, k in keys.items() if k]
        if problem := " and ".join(filter(None, [self._difference, *problems])):
            raise DenseCapError(
                f"{source} does not fit this config: {problem}. "
                "Use the config that it was trained with: config.yaml in its output folder."
            )

    def _note_prefix(self, _: nn.Module, state: State, prefix: str, *more: Any) -> None:
        self._prefix = prefix

    def _note_loaded(self, _: nn.Module, incompatible: Any) -> None:
        missing, unexpected = (
            [key.removeprefix(self._prefix) for key in keys if key.startswith(self._prefix)]
            for keys in (incompatible.missing_keys, incompatible.unexpected_keys)
        )
        self._unloaded = set(missing) if self._unloaded is None else self._unloaded & set(missing)
        self._unused = unexpected


def add_optional_layers(model: nn.Module, state: State, prefix: str) -> None:
    """Add zeros to `state`, in place, for the model's `OPTIONAL` layers that it lacks.

    `prefix` is the prefix of the model's keys in `state`.
    """
    for name, parameter in model.named_parameters():
        if any(name.startswith(k) and prefix + v in state for k, v in OPTIONAL.items()):
            state.setdefault(prefix + name, torch.zeros_like(parameter))


def load_what_fits(model: nn.Module, state: State) -> None:
    """Load `state` into the model, and skip tensors of another shape, as Detectron2 does."""
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    fitting = {k: v for k, v in state.items() if shapes.get(k, v.shape) == v.shape}
    model.load_state_dict(fitting, strict=False)
