"""The models of the two papers. Importing this package registers their parts with Detectron2.

"The papers" are JIVC (Dense Captioning with Joint Inference and Visual Context) and COCG (Learning
Object Context for Dense Captioning). Start with meta_arch.py, and then roi_heads/head.py.

Shapes in docstrings use N images, R regions, K context objects per image and T time steps. F is the
size of fc7, and D that of a code or an LSTM's state. In a shape, C is a number of channels.
Elsewhere it is a region's context vector. Boxes are x1, y1, x2, y2 in the resized image's pixels.

These terms have a special meaning in this package:

    code      V, the feature vector of D values that represents a region
    scene     the boxes that give an image's regions their context: the whole image and objects
    trunk     the pretrained part of a backbone
    hint      an optional vector of region features, such as colours, that bypasses the caption LSTM
              and is added to its output
"""

from . import anchors, backbones, rpn
from .base import CaptioningRCNN
from .decoders import DECODER_REGISTRY, CaptionDecoder
from .meta_arch import DenseCapRCNN
from .roi_heads.context import CONTEXT_REGISTRY, ContextSource
from .roi_heads.encoder import ENCODER_REGISTRY, RegionEncoder
from .roi_heads.head import DenseCapROIHeads

__all__ = [
    "CONTEXT_REGISTRY",
    "DECODER_REGISTRY",
    "ENCODER_REGISTRY",
    "CaptionDecoder",
    "CaptioningRCNN",
    "ContextSource",
    "DenseCapRCNN",
    "DenseCapROIHeads",
    "RegionEncoder",
    "anchors",
    "backbones",
    "rpn",
]
