"""The frozen, pretrained detectors, which give context objects and proposals."""

from detectron2.config import CfgNode

from .base import Detector
from .fixed_classes import ObjectDetector
from .owlvit import OwlViT

__all__ = ["Detector", "ObjectDetector", "OwlViT", "build_detector"]


def build_detector(cfg: CfgNode) -> Detector:
    kind = OwlViT if cfg.MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY else ObjectDetector
    return kind.from_config(cfg)
