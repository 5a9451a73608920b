"""Checking that a config describes the same model as the one that some weights were trained in.

Matching shapes are not enough: with other anchors, or other layers of a ViT, the weights load
without an error and give nonsense. So every key under MODEL must have its value from training,
unless its declaration in the package `config` allows another.
"""

from typing import Any

from detectron2.config import CfgNode

from ..config import KEYS, Kind, keys_of
from ..settings.reading import default_config, flatten, matches
from .hub import pinned
from .model_file import ModelFile


def design_difference(cfg: CfgNode, file: ModelFile) -> str | None:
    """Describe the keys in which the config's model differs from the file's, or return None."""
    if file.trained_with is None:
        return None
    # A key that the file lacks was added later, and its default keeps the older behaviour.
    trained = _model_keys(default_config()) | _model_keys(file.trained_with)
    now = _model_keys(cfg)
    # A custom decoder's options have no defaults, so adding or omitting one is a difference too.
    options = [key for key in trained | now if key.startswith("MODEL.DENSECAP.DECODER.OPTIONS.")]
    for keys in (trained, now):
        keys.update({key: keys.get(key) for key in options})
        keys["MODEL.VIT.REVISION"] = pinned(trained["MODEL.VIT.NAME"], keys["MODEL.VIT.REVISION"])
    differences = [
        f"{key} {trained[key]!r}, not {value!r}"
        for key, value in now.items()
        if trained.get(key, value) != value and not _may_change(key, trained[key], now)
    ]
    return "it was trained with " + "; and with ".join(differences) if differences else None


def _model_keys(cfg: dict[str, Any]) -> dict[str, Any]:
    return dict(flatten(cfg["MODEL"], "MODEL."))


def _may_change(key: str, trained: Any, now: dict[str, Any]) -> bool:
    """Tell whether weights that were trained with this value of `key` work with the keys `now`."""
    users = [f"MODEL.{p.removeprefix('MODEL.')}" for p in now["MODEL.DENSECAP.FREE_KEYS"]]
    if matches(key, " ".join([keys_of(Kind.FREE | Kind.TRAINING | Kind.PREDICTING), *users])):
        return True
    rules = [rule for pattern, rule in KEYS.items() if matches(key, pattern)]
    return any(not rule.matters(now) or rule.harmless(trained, now[key]) for rule in rules)
