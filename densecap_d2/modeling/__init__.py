"""The model. Importing this package registers its parts with Detectron2.

Shapes in docstrings use N images, R regions, K context objects per image and T time steps. F is the
size of fc7, D that of a code or an LSTM's state, and E that of the open-vocabulary detector's
embeddings. In a shape, C is a number of channels or the size of SigLIP's embeddings. Elsewhere it
is a region's context vector. Boxes are x1, y1, x2, y2 in the pixels of the resized image.

"The papers" are JIVC (Dense Captioning with Joint Inference and Visual Context) and COCG (Learning
Object Context for Dense Captioning).

These terms have a special meaning in this package:

    code      V, the feature vector of D values that represents a region
    scene     the boxes that give an image's regions their context: the whole image and objects
    trunk     the pretrained part of a backbone
    hint      a vector of region features, such as colours, that bypasses the caption LSTM and is
              added to its output
    name      a class label, such as "fire hydrant", from a list that is saved with the model
    kind      a group of names that count as one class, such as "person" for "man" and "woman"
    taught    a taught name was added by fine-tuning, and its embedding is learned from its boxes
    frame     a caption template, with slots for its names: "a red <name> on the <other>"
    mention   an object that a caption names besides its subject, such as the table in "a cup on
              the table"
"""

from . import anchors, backbones, rpn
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
    "rpn",
]
