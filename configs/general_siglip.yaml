# The fast model, general. projects/shipped/train_general.py trains it. See docs/models.md.
_BASE_: Base-CPU.yaml
MODEL:
  META_ARCHITECTURE: EverydayRCNN
  BACKBONE:
    NAME: build_hub_vit_backbone
  VIT:
    NAME: google/siglip-base-patch16-224
    REVISION: 7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed
    LAYERS: [6, 12]
    BFLOAT16: True
    NECK_COLOUR: True
  ANCHOR_GENERATOR:
    SIZES: [[16, 32, 64, 128, 208]]
  RPN:
    LOSS_WEIGHT: 1.0
    PRE_NMS_TOPK_TRAIN: 600
    POST_NMS_TOPK_TRAIN: 200
    POST_NMS_TOPK_TEST: 200
    PRE_NMS_TOPK_TEST: 2000
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 56
    POSITIVE_FRACTION: 0.36
    NMS_THRESH_TEST: 0.5
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 4
    FC_DIM: 384
    BBOX_REG_LOSS_WEIGHT: 0.5
  DENSECAP:
    BOX_FROM: region
    LAYER_NORM: True
    EXTRA_FEATURES: [[vit, 1], [colour, 3]]
    HINT_FEATURES: [colour]
    DETECTION_LOSS_WEIGHT: 1.5
    SOURCE_WEIGHTS: [2.0, 1.0, 1.0]  # COCO, ADE20K and Flickr.
    SIZE_EXPONENT: 0.15
    MAX_TOKENS: 12
    END_PENALTY: 2.0  # More gives longer captions, with more guesses.
    CONTEXT:
      SOURCE: RegionImageContext
      ENTRY: guidance
    DECODER:
      NAME: NamingDecoder
      ZERO_SHOT_WEIGHT: 0.3
INPUT:
  FORMAT: RGB
  RANDOM_FLIP: none  # Flips would double the feature cache, and the time to fill it.
  MIN_SIZE_TRAIN: (224,)
  MIN_SIZE_TEST: 224
  DENSECAP:
    VOCABULARY_SIZE: 4100
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.0013
  DECODER_LR_FACTOR: 2.5
  MAX_ITER: 3200
  CHECKPOINT_PERIOD: 400
  FEATURE_CACHE: output/feature_cache
TEST:
  SHOWN:
    REGIONS: 12
    SCORE_THRESH: 0.2
    DISTINCT: True
    SEARCH_THRESH: 0.15
OUTPUT_DIR: output/general_siglip
