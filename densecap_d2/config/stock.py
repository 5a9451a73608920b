"""The kinds and choices of Detectron2's own keys. Any other under MODEL is part of the design."""

from dataclasses import replace
from typing import Any

from .keys import KEYS, Key, Kind
from .model import read_by_backbones

_NORMS = ("", "BN", "SyncBN", "FrozenBN", "GN", "nnSyncBN", "naiveSyncBN", "naiveSyncBN_N")
_BOX_LOSSES = ("smooth_l1", "giou", "diou", "ciou")
_SAMPLERS = ("TrainingSampler", "RepeatFactorTrainingSampler", "RandomSubsetTrainingSampler")


def _declare(names: str, kind: Kind = Kind.DESIGN, **rules: Any) -> None:
    """Add a kind and other fields of `Key` to each of these keys or glob patterns."""
    for name in names.split():
        key = KEYS.get(name, Key())
        KEYS[name] = replace(key, kind=kind | (key.kind or Kind.DESIGN), **rules)


# Setting up a run.
_declare("MODEL.DEVICE", Kind.FREE | Kind.HOUSEKEEPING)
_declare("MODEL.WEIGHTS", Kind.FREE | Kind.AT_START)
_declare("MODEL.META_ARCHITECTURE MODEL.ROI_HEADS.NAME MODEL.RESNETS.OUT_FEATURES", Kind.FREE)
_declare("TEST.* DATASETS.* GLOBAL.* OUTPUT_DIR VERSION VIS_PERIOD", Kind.HOUSEKEEPING)
_declare("DATALOADER.NUM_WORKERS SOLVER.CHECKPOINT_PERIOD CUDNN_BENCHMARK", Kind.HOUSEKEEPING)
_declare("SOLVER.REFERENCE_WORLD_SIZE", Kind.HOUSEKEEPING | Kind.READ_BY_COMMAND)
_declare(
    "SEED OUTPUT_DIR CUDNN_BENCHMARK DATASETS.TEST TEST.EXPECTED_RESULTS", Kind.READ_BY_COMMAND
)
_declare("VERSION", Kind.READ_EACH_CALL)

# The backbone.
_declare("MODEL.BACKBONE.FREEZE_AT", Kind.TRAINING | Kind.FIXED)
# The weights store the pixel normalisation. Only this backbone also reads it from the config.
_declare("MODEL.PIXEL_*", matters=lambda v: v["MODEL.BACKBONE.NAME"] == "build_dinov2_backbone")
_declare("MODEL.RESNETS.*", matters=read_by_backbones("resnet", "resnet_fpn"))
_declare("MODEL.RESNETS.DEPTH", choices=(18, 34, 50, 101, 152))
_declare(
    "MODEL.RESNETS.NORM",
    choices=_NORMS,
    harmless=lambda trained, now: trained.endswith("BN") and now.endswith("BN"),
)
_declare("MODEL.FPN.*", matters=read_by_backbones("resnet_fpn", "timm_fpn", "hub_vit", "dinov2"))
_declare("MODEL.FPN.IN_FEATURES", matters=read_by_backbones("resnet_fpn"))
_declare("MODEL.FPN.NORM MODEL.FPN.FUSE_TYPE", matters=read_by_backbones("resnet_fpn", "timm_fpn"))
_declare("MODEL.FPN.NORM", choices=_NORMS)
_declare("MODEL.FPN.FUSE_TYPE", choices=("sum", "avg"))

# Proposals and pooling.
_declare("MODEL.ANCHOR_GENERATOR.NAME", registry="ANCHOR_GENERATOR_REGISTRY")
_declare("MODEL.RPN.HEAD_NAME", registry="RPN_HEAD_REGISTRY")
_declare(
    "MODEL.PROPOSAL_GENERATOR.NAME",
    registry="PROPOSAL_GENERATOR_REGISTRY",
    harmless=lambda trained, now: {trained, now} == {"RPN", "CaffeRPN"},
)
_declare("MODEL.PROPOSAL_GENERATOR.MIN_SIZE MODEL.RPN.NMS_THRESH", Kind.FREE)
_declare("MODEL.ROI_BOX_HEAD.POOLER_TYPE", choices=("ROIAlignV2", "ROIAlign", "ROIPool"))
_declare(
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO",
    matters=lambda values: values["MODEL.ROI_BOX_HEAD.POOLER_TYPE"] != "ROIPool",
)

# Training.
_declare("SOLVER.* DATALOADER.* DATASETS.TRAIN VIS_PERIOD CUDNN_BENCHMARK", Kind.TRAINING)
_declare("INPUT.*_TRAIN* INPUT.CROP.* INPUT.RANDOM_FLIP", Kind.TRAINING)
_declare(
    "MODEL.RPN.*_TRAIN MODEL.RPN.BOUNDARY_THRESH MODEL.ROI_HEADS.PROPOSAL_APPEND_GT", Kind.TRAINING
)
for _part in ("MODEL.RPN", "MODEL.ROI_HEADS"):
    _declare(f"{_part}.IOU_* {_part}.BATCH_SIZE_PER_IMAGE {_part}.POSITIVE_FRACTION", Kind.TRAINING)
for _part in ("MODEL.RPN", "MODEL.ROI_BOX_HEAD"):
    _declare(f"{_part}.*LOSS_* {_part}.SMOOTH_L1_BETA", Kind.TRAINING)
    _declare(f"{_part}.BBOX_REG_LOSS_TYPE", choices=_BOX_LOSSES)
_declare("TEST.EVAL_PERIOD TEST.PRECISE_BN.*", Kind.TRAINING | Kind.READ_LATE)
_declare("SOLVER.CHECKPOINT_PERIOD SOLVER.IMS_PER_BATCH", Kind.READ_LATE)
_declare("SOLVER.MAX_ITER SOLVER.WARMUP_ITERS SOLVER.STEPS SOLVER.CHECKPOINT_PERIOD", Kind.STEPS)
_declare("TEST.EVAL_PERIOD VIS_PERIOD", Kind.STEPS)
_declare("INPUT.RANDOM_FLIP", choices=("horizontal", "vertical", "none"))
_declare("INPUT.MIN_SIZE_TRAIN_SAMPLING", choices=("choice", "range"))
_declare("INPUT.CROP.TYPE", choices=("relative_range", "relative", "absolute", "absolute_range"))
_declare("DATALOADER.SAMPLER_TRAIN", choices=_SAMPLERS)
_declare("SOLVER.LR_SCHEDULER_NAME", choices=("WarmupMultiStepLR", "WarmupCosineLR"))
_declare("SOLVER.WARMUP_METHOD", choices=("linear", "constant"))
_declare("SOLVER.CLIP_GRADIENTS.CLIP_TYPE", choices=("full_model", "norm", "value"))

# Predicting.
_declare("MODEL.RPN.*_TEST MODEL.ROI_HEADS.*_TEST", Kind.PREDICTING)
_declare("MODEL.ROI_HEADS.*_TEST", Kind.NOT_STORED)
_declare("INPUT.M??_SIZE_TEST", Kind.PREDICTING | Kind.READ_EACH_CALL)

# The parts of Detectron2 that no model here has.
_declare(
    "MODEL.MASK_ON MODEL.KEYPOINT_ON MODEL.LOAD_PROPOSALS MODEL.ROI_HEADS.NUM_CLASSES", Kind.FREE
)
_declare("MODEL.PANOPTIC_FPN.* MODEL.RETINANET.* MODEL.SEM_SEG_HEAD.*", Kind.FREE)
_declare("MODEL.ANCHOR_GENERATOR.ANGLES", Kind.FREE)
_declare("MODEL.ROI_MASK_HEAD.* MODEL.ROI_KEYPOINT_HEAD.* MODEL.ROI_BOX_CASCADE_HEAD.*", Kind.FREE)
for _name in ("NAME", "NUM_*", "CONV_DIM", "NORM", "CLS_AGNOSTIC_*", "TRAIN_ON_*", "USE_*"):
    _declare(f"MODEL.ROI_BOX_HEAD.{_name}", Kind.FREE)
