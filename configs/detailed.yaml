# The detailed model: cocg's regions and weights, worded by a vision-language model. The keys under
# MODEL.DENSECAP.LANGUAGE_MODEL choose that model and its prompts. See docs/models.md.
_BASE_: cocg_siglip.yaml
MODEL:
  DENSECAP:
    DECODER:
      NAME: LanguageModelDecoder
TEST:
  SHOWN:
    REGIONS: 13  # The whole picture, and as many as cocg shows.
