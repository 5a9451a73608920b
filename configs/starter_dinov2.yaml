# The smallest model that ships in the package. See docs/models.md.
_BASE_: Base-CPU.yaml
MODEL:
  BACKBONE:
    NAME: build_dinov2_backbone
  DINOV2:
    NECK_COLOUR: True
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 64
    POSITIVE_FRACTION: 0.25
    NMS_THRESH_TEST: 0.5
  DENSECAP:
    DROPOUT: 0.15
    LAYER_NORM: True
    EXTRA_FEATURES: [[dinov2, 1], [colour, 3]]
    HINT_FEATURES: [dinov2, colour]
    DETECTION_LOSS_WEIGHT: 0.7
    END_PENALTY: 0.7  # Chosen on val. More gives more mAP, but more wrong colours.
    GRADED_SCORES: True
    CONTEXT:
      SOURCE: RegionImageContext
      ENTRY: guidance
INPUT:
  FORMAT: RGB
  RANDOM_FLIP: none  # Flips would double the feature cache, and the time to fill it.
SOLVER:
  MAX_ITER: 4000
  FEATURE_CACHE: output/feature_cache
OUTPUT_DIR: output/starter_dinov2
