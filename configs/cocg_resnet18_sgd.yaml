# cocg_vgg16, with its solver, loss weights and dropout, scaled down to one CPU core: a frozen
# ResNet-18, small pictures and layers, and few steps. Pass the data with --data.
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
  ROI_HEADS:
    IN_FEATURES: [p4]
    BATCH_SIZE_PER_IMAGE: 48
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 5
    FC_DIM: 512
  DENSECAP:
    DIM: 256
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
DATALOADER:
  NUM_WORKERS: 0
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
