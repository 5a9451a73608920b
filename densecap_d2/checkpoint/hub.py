"""Pretrained models from huggingface.co."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

from ..errors import DenseCapError, first_line
from .causes import raise_if_local

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PAUSES = (1, 4, 15)  # The seconds to wait before each new try, after a dropped connection.

# The commits that the shipped models were trained on.
PINNED = {
    "HuggingFaceTB/SmolVLM-500M-Instruct": "753c1752602b5e739af7a7fa6947a635051897a3",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def pinned(name: str, revision: str = "") -> str:
    """Return the revision to load: the given one, else the model's pinned commit, else "main"."""
    return revision or PINNED.get(name, "main")


def load_pretrained(kind: str, name: str, option: str, revision: str = "", **more: Any) -> Any:
    """Call `transformers.<kind>.from_pretrained`, using the network only the first time.

    Args:
        kind: the name of a class in `transformers`, such as "AutoTokenizer".
        name: a model's name on the hub, or a local folder.
        option: the config key that an error message tells the user to change.
        revision: a commit or branch. The default is the commit in `PINNED`, or else "main".
        more: further arguments for `from_pretrained`.
    """
    import transformers  # It takes seconds to import, so it is imported only when needed.

    def load(**where: bool) -> Any:
        loader = getattr(transformers, kind).from_pretrained
        loaded = loader(name, revision=pinned(name, revision), **where, **more)
        # If the tokenizer's files are missing, transformers returns one with only special tokens.
        tokenizer = loaded if kind == "AutoTokenizer" else getattr(loaded, "tokenizer", None)
        if tokenizer is not None and len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise OSError("its tokenizer's files are missing")
        return loaded

    logs = transformers.utils.logging
    verbosity, shows_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()  # Hide warnings about hub configs, which users cannot fix.
    logs.disable_progress_bar()
    try:
        with suppress(OSError, ValueError):
            return load(local_files_only=True)
        if shows_bars:  # Show the progress of a download.
            logs.enable_progress_bar()
        return _retrying(load, name)
    except Exception as error:
        if isinstance(error, ImportError | OSError | ValueError) or _dropped_connection(error):
            _refuse(name, option, error)
        raise
    finally:
        logs.set_verbosity(verbosity)
        if shows_bars:
            logs.enable_progress_bar()


def hub_file(name: str, file: str, option: str, revision: str = "") -> str:
    """Return the local path of one of a hub model's files, and download it on first use.

    Args:
        name: the model's name on the hub.
        file: the file's name in the model's repository.
        option, revision: as in `load_pretrained`.
    """
    from huggingface_hub import hf_hub_download

    fetch = partial(hf_hub_download, name, file, revision=pinned(name, revision))
    try:
        with suppress(OSError):
            return fetch(local_files_only=True)
        return _retrying(fetch, name)
    except Exception as error:  # The hub's client raises many kinds.
        _refuse(name, option, error)


def _retrying(download: Callable[[], T], name: str) -> T:
    """Call `download`, and again if its connection drops. Any other error is raised at once."""
    for pause in _PAUSES:
        try:
            return download()
        except Exception as error:
            if not _dropped_connection(error):
                raise
        logger.warning("The download of %s broke off. Trying again in %d s.", name, pause)
        time.sleep(pause)
    return download()


def _dropped_connection(error: BaseException | None) -> BaseException | None:
    """Return the error of a dropped connection that led to `error`, or None if none did."""
    import httpx  # The hub's client is built on it.

    dropped = httpx.ReadError | httpx.WriteError | httpx.RemoteProtocolError
    while error and not isinstance(error, dropped):
        error = error.__cause__ or error.__context__
    return error


def _refuse(name: str, option: str, error: Exception) -> NoReturn:
    raise_if_local(error, name)
    cause = first_line(_dropped_connection(error) or error)
    raise DenseCapError(
        f"Cannot load {name} ({cause}). It is downloaded from huggingface.co on "
        f"first use: check the name and the network, or set {option} to a folder with a copy."
    ) from error
