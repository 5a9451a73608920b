# COCG paper, Table 1: max pooling over the objects, with COCD's decoder.
_BASE_: cocd_vgg16.yaml
MODEL:
  DENSECAP:
    CONTEXT:
      SOURCE: MaxPoolContext
OUTPUT_DIR: output/maxpool_vgg16
