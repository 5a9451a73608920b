"""Checking the values of Detectron2's own config keys.

Detectron2 itself either ignores an invalid value, or fails on it with a traceback.
"""

from detectron2 import modeling
from detectron2.config import CfgNode

from ..config import KEYS
from ..errors import choose, registered
from .reading import flatten


def check_choices(cfg: CfgNode, *prefixes: str) -> None:
    """Raise if a key has a value that is not one of its choices, or not in its registry.

    If `prefixes` are given, only the keys that start with one of them are checked.
    """
    for name, value in flatten(cfg):
        if name.startswith(prefixes or "") and (key := KEYS.get(name)):
            if key.choices:
                choose(name, value, dict.fromkeys(key.choices))
            elif key.registry:
                registered(name, value, getattr(modeling, key.registry))
