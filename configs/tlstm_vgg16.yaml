# JIVC paper, Figure 5d: a twin LSTM gives the box.
_BASE_: Base-VGG16.yaml
MODEL:
  DENSECAP:
    BOX_FROM: twin
OUTPUT_DIR: output/tlstm_vgg16
