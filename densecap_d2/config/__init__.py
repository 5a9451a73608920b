"""The keys that this plugin adds to Detectron2's config, each with its default and its purpose.

model.py           the backbones and the papers' head
everyday.py        the shipped models `cocg`, `detailed` and `general`
language_model.py  how `detailed` words its captions
search.py          how those three score a phrase
running.py         the data, the solver, evaluation and what is shown
former.py          the keys and defaults of earlier releases
stock.py           what this plugin needs to know about Detectron2's own keys
"""

import copy

import torch
from detectron2.config import CfgNode

# Importing these modules declares their keys.
from . import everyday, language_model, model, running, search, stock  # noqa: F401
from .former import skip_retired_keys
from .keys import KEYS, Kind, keys_of
from .model import share_weights

__all__ = ["KEYS", "NO_DATA", "Kind", "add_densecap_config", "keys_of", "share_weights"]

# A placeholder dataset name, for DATASETS.TRAIN of a config that has no training data. It has
# registered metadata, because Detectron2's visualizers look that up.
NO_DATA = "densecap_regions"


def add_densecap_config(cfg: CfgNode) -> None:
    """Add the dense-captioning options to `cfg`, and pick CUDA only where there is a GPU."""
    for name, key in KEYS.items():
        if key.default is not None:
            *sections, last = name.split(".")
            node = cfg
            for section in sections:
                node = node.setdefault(section, CfgNode())
            setattr(node, last, copy.deepcopy(key.default))
    skip_retired_keys(cfg)
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    if cfg.MODEL.DEVICE == "cpu":  # Workers keep a GPU fed. Here they would take the model's cores.
        cfg.DATALOADER.NUM_WORKERS = 0
