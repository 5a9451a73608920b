# JIVC paper, Figure 5b: the caption LSTM also gives the box.
_BASE_: Base-VGG16.yaml
MODEL:
  DENSECAP:
    BOX_FROM: shared
OUTPUT_DIR: output/slstm_vgg16
