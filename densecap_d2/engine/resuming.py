"""Comparing a run's config and data with a checkpoint's, to decide whether it can resume."""

import hashlib
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypedDict

from detectron2.config import CfgNode

from ..checkpoint import ModelFile
from ..config import Kind, keys_of
from ..data.catalog import index_of, load_dataset, regions_of
from ..io.identity import identity_of
from ..settings.reading import default_config, flatten, matches, override
from .scaling import scale_to

logger = logging.getLogger(__name__)

_DATA = "data"
_DETECTOR = "MODEL.DENSECAP.DETECTOR."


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
    recalled = [k for k in keys_of(Kind.RECALLED).split() if not (is_another and _DETECTOR in k)]
    for key, value in earlier.items():
        if key in recalled and key not in set_keys and now.get(key, value) != value:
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
            if not matches(key, keys_of(Kind.HOUSEKEEPING))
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

    Changes to keys of the kind `AT_START` get a warning, and are left out of the result.
    """
    found = changes(cfg, data, checkpoint)
    if _DATA in found and (places := checkpoint.contents[_DATA]["places"]) != data["places"]:
        raise ValueError(f"it was trained on other data, {', '.join(places)}")
    if fixed := [found[key] for key in keys_of(Kind.FIXED).split() if key in found]:
        raise ValueError(f"{fixed[0]}, and that cannot change within a run")
    if "SOLVER.UNFREEZE_TRUNK_AT" in found:
        earlier = checkpoint.config().SOLVER.UNFREEZE_TRUNK_AT
        if (earlier < 0) != (cfg.SOLVER.UNFREEZE_TRUNK_AT < 0):
            raise ValueError("SOLVER.UNFREEZE_TRUNK_AT cannot change to or from -1 within a run")
    for key in keys_of(Kind.AT_START).split():
        if key in found:
            logger.warning("%s. The weights come from the checkpoint all the same.", found.pop(key))
    done = checkpoint.contents["trainer"]["iteration"] + 1
    learned = [text for key, text in found.items() if not matches(key, keys_of(Kind.PREDICTING))]
    if learned and done >= cfg.SOLVER.MAX_ITER:
        raise ValueError(
            f"{'; '.join(learned)}, but its {done} steps leave none of SOLVER.MAX_ITER "
            "in which that could apply"
        )
    return found
