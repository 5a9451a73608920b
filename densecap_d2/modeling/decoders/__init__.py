"""Caption decoders, which turn an encoded region into a caption and a box offset."""

from . import lstm
from .base import DECODER_REGISTRY, BoxTargets, CaptionDecoder, RegionCodes

__all__ = ["DECODER_REGISTRY", "BoxTargets", "CaptionDecoder", "RegionCodes", "lstm"]
