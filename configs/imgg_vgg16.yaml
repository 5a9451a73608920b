# COCG paper, Table 1: the whole image guides the decoder.
_BASE_: cocg_vgg16.yaml
MODEL:
  DENSECAP:
    CONTEXT:
      SOURCE: ImageContext
OUTPUT_DIR: output/imgg_vgg16
