# The shipped model cocg: COCG's head on the default model, from which it starts.
# `tools/general/train.py DATA --model cocg` trains it. See docs/cocg-model.md.
_BASE_: general_siglip.yaml
MODEL:
  DENSECAP:
    BOX_FROM: twin
    CONTEXT:
      SOURCE: ObjectLSTMContext
      ENTRY: guidance
    DETECTOR:
      BFLOAT16: True
SOLVER:
  # Only the three LSTMs and the layers around them train.
  FROZEN_MODULES:
    - backbone
    - proposal_generator
    - roi_heads.encoder
    - roi_heads.scorer
    - roi_heads.decoder.namer
    - roi_heads.decoder.embedding
    - roi_heads.decoder.classifier
  BASE_LR: 0.001
  MAX_ITER: 700
  CHECKPOINT_PERIOD: 175
OUTPUT_DIR: output/cocg_siglip
