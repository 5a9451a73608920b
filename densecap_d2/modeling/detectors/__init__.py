"""The frozen, pretrained detector, which gives context objects and may add proposals."""

from .base import Detector
from .fixed_classes import ObjectDetector

__all__ = ["Detector", "ObjectDetector"]
