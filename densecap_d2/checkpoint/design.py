"""Checking that a config describes the same model as the one that some weights were trained in.

Matching shapes are not enough: with other anchors, or other layers of a ViT, the weights load
without an error and give nonsense. So every key under MODEL must have its value from training,
unless `FREE`, `READ_BY` or `HARMLESS` exempts it.
"""

from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..settings.reading import default_config, flatten
from .hub import pinned
from .model_file import ModelFile

# Glob patterns of the keys under MODEL that may differ from training. The four groups are: the
# run's setup, training options, prediction options, and parts of Detectron2 that are not used.
FREE = """
    DEVICE  WEIGHTS  META_ARCHITECTURE  ROI_HEADS.NAME  DENSECAP.FREE_KEYS  RESNETS.OUT_FEATURES

    BACKBONE.FREEZE_AT  BACKBONE.WEIGHTS  BACKBONE.PIXELS_FROM_WEIGHTS  RPN.BOUNDARY_THRESH
    RPN.*LOSS_*  RPN.SMOOTH_L1_BETA  RPN.IOU_*  RPN.BATCH_SIZE_PER_IMAGE  RPN.POSITIVE_FRACTION
    ROI_HEADS.IOU_*  ROI_HEADS.BATCH_SIZE_PER_IMAGE  ROI_HEADS.POSITIVE_FRACTION
    ROI_BOX_HEAD.BBOX_REG_LOSS_*  ROI_BOX_HEAD.SMOOTH_L1_BETA
    ROI_HEADS.PROPOSAL_APPEND_GT  DENSECAP.DETECTION_LOSS_WEIGHT  DENSECAP.DROPOUT
    DENSECAP.INIT_STD  DENSECAP.FORGET_BIAS  DENSECAP.FAIR_MATCHING  DENSECAP.GRADED_SCORES
    DENSECAP.NAMING.TRAINING.*

    PROPOSAL_GENERATOR.MIN_SIZE  RPN.*NMS_*  ROI_HEADS.*_THRESH_TEST  DENSECAP.MAX_TOKENS
    DENSECAP.EMIT_UNKNOWN  DENSECAP.END_PENALTY  DENSECAP.BEAM_SIZE  DENSECAP.MOVE_EMPTY
    DENSECAP.CONTEXT.NUM_OBJECTS  DENSECAP.DETECTOR.*  DENSECAP.DECODER.ZERO_SHOT_*
    DENSECAP.SIZE_EXPONENT  VIT.BFLOAT16  DENSECAP.DECODER.KINDS  DENSECAP.DECODER.MENTION_*
    DENSECAP.DECODER.SHORT_NAMES  DENSECAP.SEARCH.*  DENSECAP.LANGUAGE_MODEL.*
    DENSECAP.NAMING.FLOOR  DENSECAP.NAMING.IN_VIEW  DENSECAP.NAMING.DOUBT  DENSECAP.NAMING.SENTENCES

    MASK_ON  KEYPOINT_ON  LOAD_PROPOSALS  ANCHOR_GENERATOR.ANGLES  ROI_HEADS.NUM_CLASSES
    PANOPTIC_FPN.*
    RETINANET.*  SEM_SEG_HEAD.*  ROI_MASK_HEAD.*  ROI_KEYPOINT_HEAD.*  ROI_BOX_CASCADE_HEAD.*
    ROI_BOX_HEAD.NAME  ROI_BOX_HEAD.NUM_*  ROI_BOX_HEAD.CONV_DIM  ROI_BOX_HEAD.NORM
    ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG  ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES  ROI_BOX_HEAD.USE_*
"""

_OF_OBJECTS = "DENSECAP.CONTEXT.GEOMETRY DENSECAP.CONTEXT.CLASS_NAMES"
# Maps a key that selects a part, such as the backbone, to the keys that each of its values reads. A
# key that only the other values read may differ from training. A value that is not listed, such as
# a user's own part, is assumed to read them all.
READ_BY = {
    "BACKBONE.NAME": {
        "build_vgg_backbone": "VGG.*",
        "build_timm_backbone": "TIMM.*",
        "build_timm_fpn_backbone": "TIMM.* FPN.OUT_CHANNELS FPN.NORM FPN.FUSE_TYPE",
        "build_resnet_backbone": "RESNETS.*",
        "build_resnet_fpn_backbone": "RESNETS.* FPN.*",
        "build_hub_vit_backbone": "VIT.* FPN.OUT_CHANNELS",
        "build_dinov2_backbone": "DINOV2.* FPN.OUT_CHANNELS",
    },
    "ROI_BOX_HEAD.POOLER_TYPE": {"ROIPool": "", "ROIAlignV2": "ROI_BOX_HEAD.POOLER_SAMPLING_RATIO"},
    "DENSECAP.CONTEXT.SOURCE": {
        "": "",
        "ImageContext": "",
        "RegionImageContext": "",
        "MaxPoolContext": _OF_OBJECTS,
        "ObjectLSTMContext": f"{_OF_OBJECTS} DENSECAP.CONTEXT.ORDER",
    },
}


def _either_is_a_folder(trained: str, now: str) -> bool:
    """Tell whether either name is a folder, which is trusted to hold a copy of the hub's model."""
    return any(name.startswith(("/", ".")) or Path(name).is_dir() for name in (trained, now))


# Maps a key to a function of its trained and current values, which tells whether the weights still
# work after that change.
HARMLESS: dict[str, Callable[[Any, Any], bool]] = {
    "DINOV2.NAME": _either_is_a_folder,
    "VIT.NAME": _either_is_a_folder,
    "DENSECAP.DETECTOR.NAME": _either_is_a_folder,
    "PROPOSAL_GENERATOR.NAME": lambda trained, now: {trained, now} == {"RPN", "CaffeRPN"},
    "RESNETS.NORM": lambda trained, now: trained.endswith("BN") and now.endswith("BN"),
    "TIMM.NAME": lambda trained, now: trained.split(".")[0] == now.split(".")[0],
    "TIMM.STRIDES": lambda trained, now: sorted(trained) == sorted(now),
    # These keys add optional layers, which load as zeros if the weights lack them. See fit.py.
    "DINOV2.NECK_COLOUR": lambda trained, now: now,
    "VIT.NECK_COLOUR": lambda trained, now: now,
    "DENSECAP.HINT_FEATURES": lambda trained, now: set(trained) <= set(now),
    "DENSECAP.SOURCE_WEIGHTS": lambda trained, now: len(trained) == len(now),
    # If this key has an effect, it changes a tensor's shape, and loading catches that.
    "DENSECAP.CONTEXT.GUIDE_LOCATION": lambda trained, now: True,
}


def design_difference(cfg: CfgNode, file: ModelFile) -> str | None:
    """Describe the keys in which the config's model differs from the file's, or return None."""
    if file.trained_with is None:
        return None
    # A key that the file lacks was added later, and its default keeps the older behaviour.
    trained = dict(flatten(default_config().MODEL)) | dict(flatten(file.trained_with["MODEL"]))
    now = dict(flatten(cfg.MODEL))
    # A custom decoder's options have no defaults, so adding or omitting one is a difference too.
    options = [key for key in trained | now if key.startswith("DENSECAP.DECODER.OPTIONS.")]
    for keys in (trained, now):
        keys.update({key: keys.get(key) for key in options})
        keys["VIT.REVISION"] = pinned(trained["VIT.NAME"], keys["VIT.REVISION"])
    differences = [
        f"MODEL.{key} {trained[key]!r}, not {value!r}"
        for key, value in now.items()
        if trained.get(key, value) != value and _matters(key, now)
        if not (key in HARMLESS and HARMLESS[key](trained[key], value))
    ]
    return "it was trained with " + "; and with ".join(differences) if differences else None


def _matters(key: str, now: dict[str, Any]) -> bool:
    """Tell whether a key under MODEL must keep its trained value. `now` is the flattened MODEL."""

    def among(patterns: str) -> bool:
        return any(fnmatchcase(key, pattern.removeprefix("MODEL.")) for pattern in patterns.split())

    if among(" ".join(now["DENSECAP.FREE_KEYS"])):
        return False
    # The weights store the pixel normalisation. Only this backbone also reads it from the config.
    if key.startswith("PIXEL_"):
        return now["BACKBONE.NAME"] == "build_dinov2_backbone"
    # The head is trained on an open-vocabulary detector's embeddings, so that detector must stay.
    if key == "DENSECAP.DETECTOR.NAME":
        return now["DENSECAP.DETECTOR.OPEN_VOCABULARY"]
    for choice, readers in READ_BY.items():
        read_by_some = any(map(among, readers.values()))
        if read_by_some and now[choice] in readers and not among(readers[now[choice]]):
            return False
    return not among(FREE)
