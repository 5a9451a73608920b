# COCG for two CPU cores: a frozen ResNet-18, small LSTMs, and DETR for the objects.
_BASE_: Base-CPU.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_fpn_backbone
  TIMM:
    NAME: resnet18.a1_in1k
    STRIDES: [16, 32]
  DENSECAP:
    EXTRA_FEATURES: [[stride32, 1]]
    LAYER_NORM: True
    GRADED_SCORES: True
    DETECTION_LOSS_WEIGHT: 0.7
    CONTEXT:
      SOURCE: ObjectLSTMContext
      ENTRY: guidance
SOLVER:
  MAX_ITER: 1400
OUTPUT_DIR: output/cocg_resnet18_cpu
