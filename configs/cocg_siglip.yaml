# COCG's head on the default model's backbone and data, starting from that model.
# `tools/general/train.py DATA --model cocg` trains it. That has been run only for a few steps.
_BASE_: general_siglip.yaml
MODEL:
  DENSECAP:
    BOX_FROM: twin
    CONTEXT:
      SOURCE: ObjectLSTMContext
      ENTRY: guidance
SOLVER:
  BASE_LR: 0.0007
  DECODER_LR_FACTOR: 3.5
  MAX_ITER: 1500
  CHECKPOINT_PERIOD: 300
OUTPUT_DIR: output/cocg_siglip
