"""Pretrained models from huggingface.co."""

from contextlib import suppress
from typing import Any

from ..errors import DenseCapError, first_line


def load_pretrained(kind: str, name: str, option: str) -> Any:
    """`transformers.<kind>.from_pretrained(name)`, using the network only the first time."""
    import transformers  # Takes seconds, so only those who use it wait.

    loader = getattr(transformers, kind)
    bars = transformers.utils.logging
    shown = bars.is_progress_bar_enabled()
    try:
        bars.disable_progress_bar()
        with suppress(OSError, ValueError):
            return loader.from_pretrained(name, local_files_only=True)
    finally:
        if shown:
            bars.enable_progress_bar()
    try:
        return loader.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise DenseCapError(
            f"Cannot load {name} ({first_line(error)}). It is downloaded from huggingface.co on "
            f"first use: check the name and the network, or set {option} to a folder with a copy."
        ) from error
