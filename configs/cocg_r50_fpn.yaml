# COCG with a modern recipe: ResNet-50 with FPN, batches, AdamW and mixed precision.
# Untested at scale: it has taken a few steps on a CPU, and its settings are not tuned.
_BASE_: Base-DenseCap.yaml
MODEL:
  BACKBONE:
    NAME: build_resnet_fpn_backbone
    WEIGHTS: resnet50.a1_in1k
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
    STRIDE_IN_1X1: False
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
    NMS_THRESH: 0.6
    LOSS_WEIGHT: 0.3
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
    NMS_THRESH_TEST: 0.5
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlignV2
    POOLER_RESOLUTION: 7
    FC_DIM: 2048
    BBOX_REG_LOSS_WEIGHT: 0.2
  DENSECAP:
    DROPOUT: 0.1
    NORMALIZE_CODES: True
    INIT_STD: 0.0
    DETECTION_LOSS_WEIGHT: 0.3
    CONTEXT:
      SOURCE: ObjectLSTMContext
      ENTRY: guidance
INPUT:
  MIN_SIZE_TRAIN: (480, 512, 544, 576, 608, 640)
  MAX_SIZE_TRAIN: 853
  MIN_SIZE_TEST: 640
  MAX_SIZE_TEST: 853
DATASETS:
  TRAIN: ("vg_v1.2_train",)
  TEST: ("vg_v1.2_val",)
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 16
  BASE_LR: 0.0002
  TRUNK_LR_FACTOR: 0.25
  DECODER_LR_FACTOR: 4.0
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 60000
  CLIP_GRADIENTS:
    CLIP_VALUE: 5.0
  AMP:
    ENABLED: True  # On a GPU only.
TEST:
  EVAL_PERIOD: 10000
OUTPUT_DIR: output/cocg_r50_fpn
