"""Weights in Detectron2's own formats, read without running pickled code."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer

from ..errors import DenseCapError, first_line
from .causes import raise_if_local


class _ArraysOnly(pickle.Unpickler):
    _ALLOWED = re.compile(
        r"collections\.OrderedDict|_codecs\.encode|numpy\.(ndarray|dtype)"
        r"|numpy\._?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)"
    )

    def find_class(self, module: str, name: str) -> Any:
        if not self._ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"it holds pickled code, {module}.{name}")
        return super().find_class(module, name)


def load_detectron2_weights(module: torch.nn.Module, path: Path) -> list[str]:
    """Load a file into `module` with Detectron2's checkpointer, and return the missing keys."""
    missing: list[str] = []
    try:
        if path.suffix == ".pkl":  # Check it first: the checkpointer would run pickled code.
            with path.open("rb") as file:
                _ArraysOnly(file, encoding="latin1").load()
        with module.register_load_state_dict_post_hook(
            lambda _, keys: missing.extend(keys.missing_keys)
        ):
            DetectionCheckpointer(module).load(str(path))
    except Exception as error:  # A damaged file can fail in any way.
        raise_if_local(error, path)
        raise DenseCapError(f"Cannot load {path} ({first_line(error)}). Fetch it again.") from error
    return missing
