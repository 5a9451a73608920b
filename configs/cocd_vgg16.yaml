# COCG paper, Figures 4a and 4b: a fourth LSTM decodes the object context.
_BASE_: cocg_vgg16.yaml
MODEL:
  DENSECAP:
    CONTEXT:
      ENTRY: late_concat
OUTPUT_DIR: output/cocd_vgg16
