# Trains as `make demo-train` does, but with the encoder and the decoder in subword_decoder.py.
_BASE_: cocg_scenes.yaml
MODEL:
  DENSECAP:
    ENCODER:
      NAME: ConvEncoder
    DECODER:
      NAME: SubwordDecoder
      OPTIONS:
        LAYERS: 2
OUTPUT_DIR: output/subwords
