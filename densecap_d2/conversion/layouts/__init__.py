"""The layouts that `convert` writes. `data.formats` has a reader for each.

A writer takes the examples, split by split, and the folder to write its label files to. It returns
notes for the user on what the layout could not hold.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from ..examples import Example
from . import coco, label_studio, location_tokens, qwen

LAYOUTS: dict[str, Callable[[Iterable[Example], Path], list[str]]] = {
    "coco": coco.write,
    "florence2": location_tokens.write_florence,
    "paligemma": location_tokens.write_paligemma,
    "qwen": qwen.write,
    "label-studio": label_studio.write,
}
