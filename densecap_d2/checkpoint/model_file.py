"""Reading and writing model files, which hold weights, vocabulary, config and a format version.

A checkpoint is a model file that also holds the trainer's state.
"""

import json
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
import yaml
from detectron2.config import CfgNode
from safetensors.torch import load_file
from torch import Tensor

from ..config import NO_DATA, share_weights
from ..errors import DenseCapError
from ..io.files import as_text, atomic_write
from ..settings.migration import (
    drop_former_values,
    upgrade_config,
    upgrade_search_threshold,
    upgrade_state,
)
from ..settings.reading import default_config, load_config, override
from .causes import raise_if_local
from .locations import DEFAULT_MODEL, borrowing_config, find_model

FORMAT_KEY = "densecap_d2_format"
FORMAT = 2
# Where each meta-architecture keeps its vocabulary in the state dict.
WORDS_KEYS = ("roi_heads.decoder.words", "describer.lstm.words")

State = dict[str, Tensor]

# Several functions read the same file while a model is built. As long as one caller keeps a
# reference to the `ModelFile`, the others get that object and the file is not read again.
_in_use: WeakValueDictionary[tuple, "ModelFile"] = WeakValueDictionary()


@dataclass
class ModelFile:
    """A PyTorch file of weights, read without running pickled code. Tensors load when used."""

    path: Path
    contents: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        if not path.is_file():
            raise DenseCapError(f"{path}: no such file. Give the path of a model's weights.")
        stat = path.stat()
        identity = path, stat.st_ino, stat.st_size, stat.st_mtime_ns
        return _in_use.get(identity) or _in_use.setdefault(identity, cls(path, _read(path)))

    @classmethod
    def named_by(cls, cfg: CfgNode) -> "ModelFile":
        """Read the file that MODEL.WEIGHTS names.

        The result has no weights if that key is empty, or names a .pkl file or a missing file.
        """
        path = find_model(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else Path()
        if path.suffix == ".pkl" or not path.is_file():
            return cls(path, {"model": {}})
        return cls.read(path)

    @property
    def state(self) -> State:
        return self.contents["model"]

    @property
    def vocabulary(self) -> Any:
        """The stored vocabulary, or None."""
        return vocabulary_in(self.state)

    def vocabulary_for(self, decoder: str) -> Any:
        """Return the stored vocabulary, or None if there is none or it is another decoder's."""
        if self.trained_with and not share_weights(
            decoder, self.config().MODEL.DENSECAP.DECODER.NAME
        ):
            return None
        return self.vocabulary

    @cached_property
    def trained_with(self) -> dict[str, Any] | None:
        """The stored config as a plain dict, or None. Detectron2's checkpointer stores none."""
        if FORMAT_KEY not in self.contents:
            return None
        upgrade_search_threshold(stored := yaml.safe_load(self.contents["config"]))
        upgrade_config(stored)
        drop_former_values(stored)
        return stored

    def config(self, overrides: Sequence[Any] = ()) -> CfgNode:
        """Return the stored config, with this file as MODEL.WEIGHTS and the default MODEL.DEVICE.

        `overrides` are alternating keys and values, which are applied last. They may not set
        MODEL.WEIGHTS.
        """
        if "MODEL.WEIGHTS" in overrides[::2]:
            raise DenseCapError(
                f"MODEL.WEIGHTS cannot replace the model {self.path}, since each has a config of "
                "its own. Give the other as the model, as in --model FILE."
            )
        if self.trained_with is None:
            raise DenseCapError(
                f"{self.path} is not a densecap_d2 model file. "
                "Give one from training or `import-caffe`."
            )
        cfg = default_config()
        device = cfg.MODEL.DEVICE
        cfg.set_new_allowed(True)  # Another version of Detectron2 may have written more options.
        cfg.merge_from_other_cfg(CfgNode(self.trained_with))
        cfg.set_new_allowed(False)
        cfg.MODEL.DEVICE, cfg.MODEL.WEIGHTS = device, str(self.path)
        cfg.DATASETS.TRAIN = cfg.DATASETS.TRAIN or (NO_DATA,)
        override(cfg, overrides)
        upgrade_config(cfg)  # The overrides may be in the terms of format 1 too.
        return cfg


def model_config(model: str | os.PathLike | None, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return a model's config, with MODEL.WEIGHTS set to its file.

    Args:
        model: a shipped model's name, a model file or an output folder. None means the default.
        overrides: alternating config keys and values.
    """
    model = model or DEFAULT_MODEL
    cfg = ModelFile.read(find_model(model)).config(overrides)
    if name := borrowing_config(model):
        weights, cfg = cfg.MODEL.WEIGHTS, load_config(name, overrides)
        cfg.MODEL.WEIGHTS = weights
    return cfg


def _read(path: Path) -> dict[str, Any]:
    data: Any
    try:
        path.open("rb").close()  # Safetensors would report an unreadable file as missing.
        if path.suffix == ".safetensors":
            data = load_file(path)
        else:
            # Memory mapping needs the zip format, and a path that is valid UTF-8.
            can_map = zipfile.is_zipfile(path) and as_text(str(path)) == str(path)
            data = torch.load(path, "cpu", weights_only=True, mmap=can_map)
        data = dict(data if "model" in data else {"model": data})
        state = {key.removeprefix("module."): value for key, value in data["model"].items()}
        data["model"] = upgrade_state(state)
    except Exception as error:  # A damaged file can fail in any way.
        raise_if_local(error, path)
        raise DenseCapError(
            f"{path} is not a PyTorch weights file, or is cut short, or holds pickled code. "
            "Copy it again, or give a .pth file that training or `import-caffe` wrote."
        ) from error
    if data.get(FORMAT_KEY, FORMAT) > FORMAT:
        raise DenseCapError(
            f"{path} has format {data[FORMAT_KEY]}, and this release reads up to {FORMAT}. "
            "Upgrade densecap_d2."
        )
    return data


def vocabulary_in(state: State) -> Any:
    """Return the vocabulary in a state dict, or None if that is of no dense-captioning model."""
    return next((unpack_json(state[key]) for key in WORDS_KEYS if key in state), None)


def pack_json(value: Any) -> Tensor:
    """Store a JSON value in a tensor of bytes, since checkpointers keep only tensors."""
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8).clone()


def unpack_json(packed: Tensor) -> Any:
    return json.loads(packed.cpu().numpy().tobytes())


def save_model(path: Path, state: State, cfg: CfgNode, **more: Any) -> None:
    with atomic_write(path) as file:
        torch.save({FORMAT_KEY: FORMAT, "config": cfg.dump(), "model": state, **more}, file)


def export_model(path: Path, state: State, cfg: CfgNode, half: bool = False) -> None:
    """Write a model file without the training state, and without the run's paths in its config.

    The tensors in `state` are replaced, in place, by their CPU versions. With `half`, the weights
    that have two or more dimensions are stored as float16.
    """
    cfg = cfg.clone()
    cfg.MODEL.WEIGHTS = cfg.SOLVER.FEATURE_CACHE = ""
    cfg.INPUT.DENSECAP.NAMES = cfg.INPUT.DENSECAP.PHRASES = ""
    cfg.MODEL.DEVICE, cfg.OUTPUT_DIR = "cpu", "./output"
    for key, value in state.items():
        is_matrix = value.is_floating_point() and value.dim() > 1 and "pixel_" not in key
        state[key] = value.to("cpu", torch.half if half and is_matrix else None)
    save_model(path, state, cfg)
