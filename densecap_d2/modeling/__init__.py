"""The model. Importing this package registers its parts with Detectron2.

Shapes in docstrings use N images, R regions, K objects an image, T steps, F values in fc7, and D
values in a code or an LSTM. Boxes are x1, y1, x2, y2 in the pixels of the resized image.
"""

from . import anchors, backbones
from .decoders import DECODER_REGISTRY, CaptionDecoder
from .decoders.language_model import LanguageModelDecoder
from .meta_arch import DenseCapRCNN, load_for_inference
from .roi_heads.context import CONTEXT_REGISTRY, ContextSource
from .roi_heads.grounded.head import GroundedROIHeads
from .roi_heads.head import DenseCapROIHeads

__all__ = [
    "CONTEXT_REGISTRY",
    "DECODER_REGISTRY",
    "CaptionDecoder",
    "ContextSource",
    "DenseCapRCNN",
    "DenseCapROIHeads",
    "GroundedROIHeads",
    "LanguageModelDecoder",
    "anchors",
    "backbones",
    "load_for_inference",
]
