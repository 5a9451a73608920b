# cocg_vgg16 with its own layers and solver, cut down to 95 minutes of a core. Pass the data with
# --data. docs/experiments.md says why so short a run needs the settings marked with a star.
_BASE_: cocg_vgg16.yaml
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[24, 48, 96, 192]]
  PROPOSAL_GENERATOR:
    MIN_SIZE: 6
  RPN:
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 500
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 32
  DENSECAP:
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
  # Photos that come back, and unflipped, let SOLVER.FEATURE_CACHE save a third of a step.
  SAMPLER_TRAIN: RandomSubsetTrainingSampler
  RANDOM_SUBSET_RATIO: 0.42
SOLVER:
  UNFREEZE_TRUNK_AT: -1
  DECODER_LR_FACTOR: 10.0  # *
  STEPS: (3600, 4800, 5400)
  MAX_ITER: 6000
  CHECKPOINT_PERIOD: 2000
TEST:
  PROTOCOL: plain
  EVAL_PERIOD: 0
SEED: 1
OUTPUT_DIR: output/cocg_vgg16_cpu
