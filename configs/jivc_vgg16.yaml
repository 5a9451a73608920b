# JIVC paper, Figure 7: T-LSTM with the whole image as context. Stages 3 and 4, after tlstm_vgg16.
_BASE_: tlstm_vgg16.yaml
MODEL:
  WEIGHTS: output/tlstm_vgg16/model_final.pth
  DENSECAP:
    CONTEXT:
      SOURCE: ImageContext
      ENTRY: late_concat
SOLVER:
  FRESH_MODULES: [roi_heads.decoder.classifier]
  STEPS: (200000,)
  RESTARTS: (100000,)
  UNFREEZE_TRUNK_AT: 100000
  MAX_ITER: 300000
OUTPUT_DIR: output/jivc_vgg16
