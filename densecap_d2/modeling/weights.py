"""Reading checkpoints and model files, without running pickled code."""

import zipfile
from pathlib import Path
from typing import Any

import torch
from detectron2.utils.file_io import PathManager
from safetensors.torch import load_file

from ..errors import DenseCapError, first_line
from ..structures import Vocabulary
from .decoder import vocabulary_from

FORMAT_KEY = "densecap_d2_format"
FORMAT = 1
WORDS_KEY = "roi_heads.decoder.words"


def local_path(name: str) -> Path:
    """The file `name`, downloaded first if it is a URL."""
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


def stored_vocabulary(weights: str) -> Vocabulary:
    """The vocabulary in MODEL.WEIGHTS, or an empty one if there is none.

    `DefaultPredictor` builds a model before it loads weights, and then skips tensors of another
    shape. So the decoder has to be sized from the file while it is being built.
    """
    if not weights or weights.endswith(".pkl") or not (path := local_path(weights)).exists():
        return Vocabulary()
    words = read_checkpoint(path)["model"].get(WORDS_KEY)
    return Vocabulary() if words is None else vocabulary_from(words)
