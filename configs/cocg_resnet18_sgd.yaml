# cocg_vgg16 with its own solver, scaled down to one CPU core: a frozen ResNet-18, small pictures
# and layers, and few steps. Pass the data with --data. See docs/experiments.md.
_BASE_: cocg_vgg16.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_fpn_backbone
  TIMM:
    NAME: resnet18.a1_in1k
    STRIDES: [16, 32]
  FPN:
    OUT_CHANNELS: 128
  ANCHOR_GENERATOR:
    SIZES: [[24, 48, 96, 192]]
  PROPOSAL_GENERATOR:
    MIN_SIZE: 6
  RPN:
    IN_FEATURES: [p4]
    BOUNDARY_THRESH: -1  # In so small a picture, most large anchors cross the border.
    LOSS_WEIGHT: 0.3
    PRE_NMS_TOPK_TRAIN: 400
    POST_NMS_TOPK_TRAIN: 100
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    IN_FEATURES: [p4]
    BATCH_SIZE_PER_IMAGE: 48
    NMS_THRESH_TEST: 0.4
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlignV2
    POOLER_RESOLUTION: 5
    POOLER_SAMPLING_RATIO: 1
    FC_DIM: 512
  DENSECAP:
    DIM: 256
    DROPOUT: 0.1
    EMIT_UNKNOWN: False
    # With the papers' weight of 0.1 and their yes or no, so short a run ranks the boxes badly.
    DETECTION_LOSS_WEIGHT: 1.0
    GRADED_SCORES: True
    INIT_STD: 0.0  # From the papers' 0.01, captions take many thousands of steps to start learning.
    DETECTOR:
      NAME: facebook/detr-resnet-50
      MIN_SIZE: 384
      MAX_SIZE: 512
INPUT:
  MIN_SIZE_TRAIN: (256,)
  MAX_SIZE_TRAIN: 256
  MIN_SIZE_TEST: 256
  MAX_SIZE_TEST: 256
  DENSECAP:
    EDGE_BOXES: clip  # The papers' "drop" loses every region that touches the right or bottom edge.
    VOCABULARY_SIZE: 2000
SOLVER:
  STEPS: (6000, 7500)
  MAX_ITER: 9000
  UNFREEZE_TRUNK_AT: -1
  CHECKPOINT_PERIOD: 1500
TEST:
  PROTOCOL: plain
  EVAL_PERIOD: 3000
SEED: 1
OUTPUT_DIR: output/cocg_resnet18_sgd
