"""Refusing to predict with weights that are missing or do not fit. Detectron2 itself only warns."""

from typing import Any

import torch
from torch import nn

from ..errors import DenseCapError
from .model_file import WORDS_KEY, State

# Layers that only add to a sum, each with a weight beside it. Weights that have the second and not
# the first are of a model in which the first is zero.
OPTIONAL = {
    "backbone.tint.": "backbone.reduce.weight",
    "roi_heads.encoder.hints.": "roi_heads.encoder.fc8.weight",
}


class Fit:
    """Records which weights were loaded into a model, by whichever checkpointer."""

    def __init__(self, model: nn.Module, design_difference: str | None) -> None:
        self._unloaded = set(model.state_dict())
        self._unused: list[str] = []
        self._difference = design_difference
        model.register_load_state_dict_post_hook(self._note_loaded)

    def accept(self) -> None:
        """Forget all misfits, because the model is training, and so learns what was not loaded."""
        self._unloaded, self._unused, self._difference = set(), [], None

    def check(self, source: str) -> None:
        if WORDS_KEY in self._unloaded and not self._difference:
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

    def _note_loaded(self, _: nn.Module, incompatible: Any) -> None:
        self._unloaded &= set(incompatible.missing_keys)
        self._unused = list(incompatible.unexpected_keys)


def add_optional_layers(model: nn.Module, state: State, prefix: str) -> None:
    """Give `state` zeros for the optional layers that it lacks."""
    for name, parameter in model.named_parameters():
        if any(name.startswith(k) and prefix + v in state for k, v in OPTIONAL.items()):
            state.setdefault(prefix + name, torch.zeros_like(parameter))


def load_what_fits(model: nn.Module, state: State) -> None:
    """Leave out tensors of another shape, as Detectron2's checkpointer does."""
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    fitting = {k: v for k, v in state.items() if shapes.get(k, v.shape) == v.shape}
    model.load_state_dict(fitting, strict=False)
