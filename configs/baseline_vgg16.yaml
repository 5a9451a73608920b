# JIVC paper, Figure 5a: the box comes from the region's features.
_BASE_: Base-VGG16.yaml
MODEL:
  DENSECAP:
    BOX_FROM: region
  ROI_BOX_HEAD:
    BBOX_REG_LOSS_WEIGHT: 0.1
OUTPUT_DIR: output/baseline_vgg16
