# COCG paper, Figures 4a and 4c: context learned from objects guides the decoder. One run.
_BASE_: tlstm_vgg16.yaml
MODEL:
  DENSECAP:
    CONTEXT:
      SOURCE: ObjectLSTMContext
      ENTRY: guidance
SOLVER:
  STEPS: (100000, 200000, 300000, 400000, 500000)
  RESTARTS: ()
  TRUNK_LR_FACTOR: 1.0  # By step 200,000, when the trunk starts to train, the rate has fallen.
  MAX_ITER: 600000
OUTPUT_DIR: output/cocg_vgg16
