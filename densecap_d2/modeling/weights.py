"""Reading checkpoints and model files, without running pickled code."""

import pickle
import re
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from safetensors.torch import load_file

from ..errors import DenseCapError, first_line
from ..structures import Vocabulary
from .decoder import vocabulary_from

STARTER = "starter"  # Names the shipped model, to all but the stock checkpointer.
FORMAT_KEY = "densecap_d2_format"
FORMAT = 1
WORDS_KEY = "roi_heads.decoder.words"
# Layers that only add to a sum, each with a weight beside it. Weights that have the second and not
# the first are of a model in which the first is zero.
OPTIONAL = {
    "backbone.tint.": "backbone.reduce.weight",
    "roi_heads.encoder.hints.": "roi_heads.encoder.fc8.weight",
}


def local_path(name: str) -> Path:
    """The file `name`, downloaded first if it is a URL."""
    if name == STARTER and not Path(name).exists():
        return Path(__file__).parents[1] / "starter.pth"
    try:
        return Path(PathManager.get_local_path(name))
    except OSError as error:
        raise DenseCapError(
            f"Cannot download {name} ({first_line(error)}). "
            "Check the network, or fetch the file elsewhere and give its path."
        ) from error


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A PyTorch file's contents, with the state dict under "model". Tensors load when used."""
    if not path.is_file():
        raise DenseCapError(f"{path}: no such file. Give the path of a model's weights.")
    data: Any
    try:
        if path.suffix == ".safetensors":
            data = load_file(path)
        else:
            data = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        data = dict(data if "model" in data else {"model": data})
        data["model"] = {key.removeprefix("module."): v for key, v in data["model"].items()}
    except Exception as error:  # A damaged file can fail in any way.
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
    """Load a file as Detectron2's checkpointer does, and return the keys that it left unloaded."""
    missing: list[str] = []
    try:
        if path.suffix == ".pkl":  # The checkpointer would run whatever is in it.
            with path.open("rb") as file:
                _ArraysOnly(file, encoding="latin1").load()
        with module.register_load_state_dict_post_hook(
            lambda _, keys: missing.extend(keys.missing_keys)
        ):
            DetectionCheckpointer(module).load(str(path))
    except Exception as error:  # A damaged file can fail in any way.
        raise DenseCapError(f"Cannot load {path} ({first_line(error)}). Fetch it again.") from error
    return missing


def stored_model(weights: str) -> dict[str, Any]:
    """What `read_checkpoint` gives for MODEL.WEIGHTS, or no weights if there is no such model."""
    if not weights or weights.endswith(".pkl") or not (path := local_path(weights)).exists():
        return {"model": {}}
    return read_checkpoint(path)


def stored_vocabulary(weights: str) -> Vocabulary:
    """The vocabulary in MODEL.WEIGHTS, or an empty one if there is none.

    `DefaultPredictor` builds a model before it loads weights, and then skips tensors of another
    shape. So the decoder has to be sized from the file while it is being built.
    """
    words = stored_model(weights)["model"].get(WORDS_KEY)
    return Vocabulary() if words is None else vocabulary_from(words)


def design_difference(cfg: CfgNode, checkpoint: dict[str, Any]) -> str | None:
    """A way in which the checkpoint's model differs from the config's that no shape would show."""
    if FORMAT_KEY in checkpoint:
        stored = yaml.safe_load(checkpoint["config"])
        for key in ("MODEL.DENSECAP.CONTEXT.ENTRY", "MODEL.ROI_BOX_HEAD.POOLER_TYPE"):
            trained, now = (reduce(getitem, key.split("."), node) for node in (stored, cfg))
            if trained != now:
                return f"it was trained with {key} {trained!r}, not {now!r}"
    return None
