# Trains the same model as `make demo-train`, but with the decoder in subword_decoder.py.
_BASE_: cocg_scenes.yaml
MODEL:
  DENSECAP:
    DECODER:
      NAME: SubwordDecoder
      OPTIONS:
        LAYERS: 2
OUTPUT_DIR: output/subwords
