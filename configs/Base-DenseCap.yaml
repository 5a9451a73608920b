# What every config shares: Detectron2's defaults that are wrong for dense captioning.
VERSION: 2
MODEL:
  META_ARCHITECTURE: DenseCapRCNN
  ANCHOR_GENERATOR:
    OFFSET: 0.5
  RPN:
    SMOOTH_L1_BETA: 0.11111111
    PRE_NMS_TOPK_TEST: 6000
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    NAME: DenseCapROIHeads
    NUM_CLASSES: 1
    BATCH_SIZE_PER_IMAGE: 256
    POSITIVE_FRACTION: 0.5
    SCORE_THRESH_TEST: 0.0
  ROI_BOX_HEAD:
    SMOOTH_L1_BETA: 1.0
DATASETS:
  TRAIN: ("densecap_regions",)  # Only metadata, for visualizers. --data replaces it.
SOLVER:
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: full_model
TEST:
  DETECTIONS_PER_IMAGE: -1  # No limit.
