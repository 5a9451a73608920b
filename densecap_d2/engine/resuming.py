"""Comparing a run's config and data with a checkpoint's, to decide whether it can resume."""

import hashlib
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypedDict

from detectron2.config import CfgNode

from ..checkpoint import ModelFile
from ..data.catalog import index_of, load_dataset, regions_of
from ..io.identity import identity_of
from ..settings.reading import default_config, flatten, matches, override
from .scaling import scale_to

logger = logging.getLogger(__name__)

# The prefixes of the keys that affect the trained weights.
_LEARNING = ("MODEL.", "INPUT.", "SOLVER.", "DATALOADER.", "SEED")
# The exceptions to _LEARNING, which affect only the device, the speed and the saving.
_HOUSEKEEPING = {
    "MODEL.DEVICE",
    "DATALOADER.NUM_WORKERS",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.CHECKPOINTS_KEPT",
    "SOLVER.FEATURE_CACHE",
    "SOLVER.REFERENCE_WORLD_SIZE",
}
# These keys cannot change on resuming, since the saved optimiser state would not be valid.
_FIXED = ("SOLVER.OPTIMIZER", "SOLVER.FROZEN_MODULES", "MODEL.BACKBONE.FREEZE_AT")
# These keys only affect the initial weights, so they have no effect on a resumed run.
AT_THE_START = (
    "MODEL.WEIGHTS",
    "MODEL.BACKBONE.WEIGHTS",
    "MODEL.BACKBONE.PIXELS_FROM_WEIGHTS",
    "MODEL.DENSECAP.INIT_STD",
    "MODEL.DENSECAP.FORGET_BIAS",
    "SOLVER.FRESH_MODULES",
)
# The keys that match these patterns affect prediction, and so the results of the final evaluation.
# They may change even if no training step is left.
_PREDICTING = """
    *_TEST  *.BEAM_SIZE  *.MAX_TOKENS  *.END_PENALTY  *.EMIT_UNKNOWN  *.MOVE_EMPTY  *.SIZE_EXPONENT
    *.ZERO_SHOT_*  *.MENTION_*  *.NAMING.FLOOR  *.NAMING.IN_VIEW  *.NAMING.DOUBT
"""
_DATA = "data"
# The keys that decide where a run's context objects come from, and what its boxes mean.
_DETECTOR = "MODEL.DENSECAP.DETECTOR."
_OBJECTS = "*.COCO_OBJECTS  *.CONTEXT.NUM_OBJECTS  *.INCLUSIVE_CORNERS"


class DataRecord(TypedDict):
    """Identifies the training data by content, so that moving it does not count as a change."""

    digest: str  # A hash of the labels and of the pictures' file sizes.
    pictures: str  # A hash of the pictures' contents. Checkpoints of version 0.1 lack it.
    places: list[str]


def describe_data(names: Sequence[str]) -> DataRecord:
    """Hash the labels and pictures of these registered datasets, and record their locations."""
    content, pictures, places = hashlib.sha256(), hashlib.sha256(), []
    for name in names:
        index = index_of(name)
        places.append(str(index.source.root) if index else name)
        for image in load_dataset(name):
            boxes, phrases = regions_of(image)
            picture = Path(image["file_name"])
            size = picture.stat().st_size if picture.is_file() else None
            content.update(repr((image["image_id"], size, phrases)).encode() + boxes.tobytes())
            pictures.update(identity_of(picture).encode() if size else b"")
    return {"digest": content.hexdigest(), "pictures": pictures.hexdigest(), "places": places}


def recall_objects(cfg: CfgNode, model: ModelFile, set_keys: Collection[str]) -> None:
    """Copy a model's stored settings for context objects and box corners into `cfg`, in place.

    `set_keys`, the keys that the user set, keep their values. If the user chose another detector,
    none of the stored detector's settings are copied.
    """
    earlier, now = dict(flatten(model.config() if model.trained_with else {})), dict(flatten(cfg))
    name = _DETECTOR + "NAME"
    is_another = name in set_keys and now[name] != earlier.get(name)
    recalled = _OBJECTS if is_another else f"{_OBJECTS} {_DETECTOR}*"
    for key, value in earlier.items():
        if matches(key, recalled) and key not in set_keys and now.get(key, value) != value:
            logger.info("%s is %r, as it was for %s.", key, value, model.path)
            override(cfg, [key, repr(value)])


def scaled_as(cfg: CfgNode, checkpoint: ModelFile) -> CfgNode:
    """Scale `cfg` to the number of processes that wrote the checkpoint, so that the two compare.

    A checkpoint stores the scaled config, which has that number as SOLVER.REFERENCE_WORLD_SIZE.
    """
    processes = dict(flatten(checkpoint.trained_with or {})).get("SOLVER.REFERENCE_WORLD_SIZE")
    return scale_to(cfg, processes) if processes else cfg


def differences(cfg: CfgNode, earlier_cfg: dict[str, Any]) -> dict[str, str]:
    """Return a description of each key that the two configs give different values, by key."""
    earlier = dict(flatten(earlier_cfg))
    return {
        key: f"{key} is {value!r} and was {earlier[key]!r}"
        for key, value in flatten(cfg)
        if earlier.get(key, value) != value
    }


def changes(cfg: CfgNode, data: DataRecord, checkpoint: ModelFile) -> dict[str, str]:
    """Return a description of each difference between this run and the checkpoint's run.

    The result is keyed by config key, with "data" for changed training data. Only the keys that
    affect training are compared. Anything that the checkpoint does not record counts as unchanged.
    """
    found = {}
    if checkpoint.trained_with:
        earlier = dict(flatten(default_config())) | dict(flatten(checkpoint.trained_with))
        found = {
            key: text
            for key, text in differences(cfg, earlier).items()
            if key.startswith(_LEARNING) and key not in _HOUSEKEEPING
        }
    recorded = data | (checkpoint.contents.get(_DATA) or {})
    if (recorded["digest"], recorded["pictures"]) != (data["digest"], data["pictures"]):
        found[_DATA] = "the training pictures or their labels have changed"
    return found


def is_same_run(cfg: CfgNode, data: DataRecord, checkpoint: ModelFile) -> bool:
    """Tell whether the checkpoint was written with this very config and data."""
    return bool(checkpoint.contents.get(_DATA)) and not changes(cfg, data, checkpoint)


def check_changes(cfg: CfgNode, data: DataRecord, checkpoint: ModelFile) -> dict[str, str]:
    """Return the `changes` that take effect on resuming, or raise ValueError if one cannot.

    Changes to the keys in `AT_THE_START` get a warning, and are left out of the result.
    """
    found = changes(cfg, data, checkpoint)
    if _DATA in found and (places := checkpoint.contents[_DATA]["places"]) != data["places"]:
        raise ValueError(f"it was trained on other data, {', '.join(places)}")
    if fixed := [found[key] for key in _FIXED if key in found]:
        raise ValueError(f"{fixed[0]}, and that cannot change within a run")
    if "SOLVER.UNFREEZE_TRUNK_AT" in found:
        earlier = checkpoint.config().SOLVER.UNFREEZE_TRUNK_AT
        if (earlier < 0) != (cfg.SOLVER.UNFREEZE_TRUNK_AT < 0):
            raise ValueError("SOLVER.UNFREEZE_TRUNK_AT cannot change to or from -1 within a run")
    for key in AT_THE_START:
        if key in found:
            logger.warning("%s. The weights come from the checkpoint all the same.", found.pop(key))
    done = checkpoint.contents["trainer"]["iteration"] + 1
    learned = [text for key, text in found.items() if not matches(key, _PREDICTING)]
    if learned and done >= cfg.SOLVER.MAX_ITER:
        raise ValueError(
            f"{'; '.join(learned)}, but its {done} steps leave none of SOLVER.MAX_ITER "
            "in which that could apply"
        )
    return found
