"""The model. Importing this package registers its parts with Detectron2.

Shapes in docstrings use N images, R regions, K objects an image, T steps, F values in fc7, and D
values in a code or an LSTM. Boxes are x1, y1, x2, y2 in the pixels of the resized image.
"""

from . import anchors, backbones, dinov2
from .context import CONTEXT_REGISTRY, ContextSource
from .meta_arch import DenseCapRCNN
from .roi_heads import DenseCapROIHeads

__all__ = [
    "CONTEXT_REGISTRY",
    "ContextSource",
    "DenseCapRCNN",
    "DenseCapROIHeads",
    "anchors",
    "backbones",
    "dinov2",
]
