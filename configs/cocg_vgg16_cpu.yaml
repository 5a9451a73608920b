# cocg_vgg16 with its own layers and solver, cut down to an hour on one CPU core. Pass the data with
# --data. docs/experiments.md says why so short a run needs the settings marked with a star.
_BASE_: cocg_vgg16.yaml
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[24, 48, 96, 192]]
  PROPOSAL_GENERATOR:
    MIN_SIZE: 6
  RPN:
    BOUNDARY_THRESH: -1  # *
    LOSS_WEIGHT: 1.0  # *
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 500
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 32
    PROPOSAL_APPEND_GT: False  # *
  DENSECAP:
    DETECTION_LOSS_WEIGHT: 0.025  # *
    INIT_STD: 0.0  # *
    FORGET_BIAS: 2.0  # *
    DETECTOR:
      NAME: facebook/detr-resnet-50
      MIN_SIZE: 384
      MAX_SIZE: 512
INPUT:
  MIN_SIZE_TRAIN: (256,)
  MAX_SIZE_TRAIN: 256
  MIN_SIZE_TEST: 256
  MAX_SIZE_TEST: 256
  RANDOM_FLIP: none
  DENSECAP:
    EDGE_BOXES: clip  # *
DATALOADER:
  # Photos that come back, and unflipped, let SOLVER.FEATURE_CACHE save half of a step.
  SAMPLER_TRAIN: RandomSubsetTrainingSampler
  RANDOM_SUBSET_RATIO: 0.14
SOLVER:
  UNFREEZE_TRUNK_AT: -1
  DECODER_LR_FACTOR: 10.0  # *
  STEPS: (1200, 1600, 1800)
  MAX_ITER: 2000
  CHECKPOINT_PERIOD: 500
TEST:
  PROTOCOL: plain
  EVAL_PERIOD: 0
SEED: 1
OUTPUT_DIR: output/cocg_vgg16_cpu
