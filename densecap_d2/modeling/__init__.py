"""The model. Importing this package registers its parts with Detectron2.

Shapes in docstrings use N images, R regions, K objects an image, T steps, F values in fc7, and D
values in a code or an LSTM. Boxes are x1, y1, x2, y2 in the pixels of the resized image.

Words with a meaning of their own here:

    code      V, the vector of D values that stands for a region
    scene     the boxes that give an image's regions their context: the whole image and objects
    trunk     the pretrained part of a backbone
    hint      a vector from a region's colours that reaches the word classifier directly
    name      what a thing is called, such as "fire hydrant", in a list that the model stores
    kind      a group of names that count as one, as "man" and "woman" do under "person"
    taught    said of a name that fine-tuning added, whose meaning is learned from its boxes
    frame     a caption with tokens in the place of its names: "a red <name> on the <other>"
    mention   the second thing in a caption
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
