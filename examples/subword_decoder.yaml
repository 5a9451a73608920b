# The scenes model of `make demo-train`, with the decoder of subword_decoder.py.
_BASE_: cocg_scenes.yaml
MODEL:
  DENSECAP:
    DECODER:
      NAME: SubwordDecoder
      OPTIONS:
        LAYERS: 2
OUTPUT_DIR: output/subwords
