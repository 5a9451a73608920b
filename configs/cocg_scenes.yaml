# COCG from scratch on the generated scenes of tools/make_scenes.py. It downloads nothing.
_BASE_: Base-CPU.yaml
MODEL:
  BACKBONE:
    NAME: build_vgg_backbone
    WEIGHTS: ""
    FREEZE_AT: 0
  VGG:
    WIDTHS: [12, 24, 32, 48]
    DEPTHS: [1, 1, 1, 1]
  PIXEL_MEAN: [140.0, 140.0, 140.0]
  PIXEL_STD: [60.0, 60.0, 60.0]
  ANCHOR_GENERATOR:
    SIZES: [[14, 28, 48]]
  PROPOSAL_GENERATOR:
    MIN_SIZE: 2
  RPN:
    IN_FEATURES: [conv4]
    BATCH_SIZE_PER_IMAGE: 64
    LOSS_WEIGHT: 0.1
    PRE_NMS_TOPK_TRAIN: 200
    POST_NMS_TOPK_TRAIN: 50
  ROI_HEADS:
    IN_FEATURES: [conv4]
    BATCH_SIZE_PER_IMAGE: 24
    POSITIVE_FRACTION: 0.5
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 4
    FC_DIM: 192
    BBOX_REG_LOSS_WEIGHT: 0.03
  DENSECAP:
    DIM: 96
    DROPOUT: 0.0
    DETECTION_LOSS_WEIGHT: 0.1
    GRADED_SCORES: True
    CONTEXT:
      SOURCE: ObjectLSTMContext
      ENTRY: guidance
    DETECTOR:
      NAME: ""  # The scenes come with their objects.
INPUT:
  MIN_SIZE_TRAIN: (64,)
  MIN_SIZE_TEST: 64
SOLVER:
  # At twice either of these, some seeds take far longer to learn from the objects.
  BASE_LR: 0.001
  DECODER_LR_FACTOR: 3.0
  WARMUP_ITERS: 20
  WEIGHT_DECAY: 0.01
  CLIP_GRADIENTS:
    CLIP_VALUE: 1.0
  UNFREEZE_TRUNK_AT: 0
  MAX_ITER: 1800
OUTPUT_DIR: output/cocg_scenes
