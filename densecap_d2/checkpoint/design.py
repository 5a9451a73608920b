"""Whether a config describes the model that some weights were trained as.

Shapes do not show it: other anchors, or other layers of a ViT, load without complaint and give
nonsense. So every key under MODEL must be as in training, unless it is declared here to be free.
"""

from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..settings.reading import default_config, flatten
from .hub import pinned
from .model_file import ModelFile

# Patterns of keys under MODEL. In order: the run; training; predicting;
# and the parts of Detectron2 that our model lacks.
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
    DENSECAP.NAMING.FLOOR  DENSECAP.NAMING.IN_VIEW  DENSECAP.NAMING.DOUBT

    MASK_ON  KEYPOINT_ON  LOAD_PROPOSALS  ANCHOR_GENERATOR.ANGLES  ROI_HEADS.NUM_CLASSES
    PANOPTIC_FPN.*
    RETINANET.*  SEM_SEG_HEAD.*  ROI_MASK_HEAD.*  ROI_KEYPOINT_HEAD.*  ROI_BOX_CASCADE_HEAD.*
    ROI_BOX_HEAD.NAME  ROI_BOX_HEAD.NUM_*  ROI_BOX_HEAD.CONV_DIM  ROI_BOX_HEAD.NORM
    ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG  ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES  ROI_BOX_HEAD.USE_*
"""

_OF_OBJECTS = "DENSECAP.CONTEXT.GEOMETRY DENSECAP.CONTEXT.CLASS_NAMES"
# Keys that only some choices read. Each such key is free under the other choices listed here.
# A choice that is not listed, such as a user's own part, may read any.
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


# Other values that mean the same to the weights, given the trained value and the present one.
HARMLESS: dict[str, Callable[[Any, Any], bool]] = {
    "DINOV2.NAME": _either_is_a_folder,
    "VIT.NAME": _either_is_a_folder,
    "DENSECAP.DETECTOR.NAME": _either_is_a_folder,
    "RESNETS.NORM": lambda trained, now: trained.endswith("BN") and now.endswith("BN"),
    "TIMM.NAME": lambda trained, now: trained.split(".")[0] == now.split(".")[0],
    "TIMM.STRIDES": lambda trained, now: sorted(trained) == sorted(now),
    # The layers that these add are zero if the weights lack them. See fit.py.
    "DINOV2.NECK_COLOUR": lambda trained, now: now,
    "VIT.NECK_COLOUR": lambda trained, now: now,
    "DENSECAP.HINT_FEATURES": lambda trained, now: set(trained) <= set(now),
    "DENSECAP.SOURCE_WEIGHTS": lambda trained, now: len(trained) == len(now),
    # Where it matters, it changes a shape.
    "DENSECAP.CONTEXT.GUIDE_LOCATION": lambda trained, now: True,
}


def design_difference(cfg: CfgNode, file: ModelFile) -> str | None:
    """Describe the keys in which the config's model differs from the file's, or return None."""
    if file.trained_with is None:
        return None
    # A key that is newer than the file has the default that keeps older models as they were.
    trained = dict(flatten(default_config().MODEL)) | dict(flatten(file.trained_with["MODEL"]))
    now = dict(flatten(cfg.MODEL))
    # A decoder's own options have no defaults here, so to leave one out is a change too.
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
    def among(patterns: str) -> bool:
        return any(fnmatchcase(key, pattern.removeprefix("MODEL.")) for pattern in patterns.split())

    if among(" ".join(now["DENSECAP.FREE_KEYS"])):
        return False
    if key.startswith("PIXEL_"):  # The weights hold them, but one backbone's colours need them too.
        return now["BACKBONE.NAME"] == "build_dinov2_backbone"
    if key == "DENSECAP.DETECTOR.NAME":  # The head has learned to read such a one's embeddings.
        return now["DENSECAP.DETECTOR.OPEN_VOCABULARY"]
    for choice, readers in READ_BY.items():
        read_by_some = any(map(among, readers.values()))
        if read_by_some and now[choice] in readers and not among(readers[now[choice]]):
            return False
    return not among(FREE)
