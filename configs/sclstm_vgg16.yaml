# JIVC paper, Figure 5c: the box comes from the caption LSTM and the region code.
_BASE_: Base-VGG16.yaml
MODEL:
  DENSECAP:
    BOX_FROM: shared_concat
OUTPUT_DIR: output/sclstm_vgg16
