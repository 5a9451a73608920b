"""Data structures that the whole package shares. Importing this does not import PyTorch."""

from .captions import Captions
from .names import Names
from .pixels import Pixels
from .regions import ImageId, RegionFilter, Regions, prediction_dicts, to_bbox, to_corners
from .vocabulary import END, TOKENIZERS, UNKNOWN, Corpus, Vocabulary

__all__ = [
    "END",
    "TOKENIZERS",
    "UNKNOWN",
    "Captions",
    "Corpus",
    "ImageId",
    "Names",
    "Pixels",
    "RegionFilter",
    "Regions",
    "Vocabulary",
    "prediction_dicts",
    "to_bbox",
    "to_corners",
]
