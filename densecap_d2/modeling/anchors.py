"""The anchors of the papers' models."""

import math
import warnings
from collections.abc import Sequence

import torch
from detectron2.modeling.anchor_generator import ANCHOR_GENERATOR_REGISTRY, DefaultAnchorGenerator
from torch import Tensor

# Detectron2's anchor generators call `torch.meshgrid` in a deprecated way, which users cannot fix.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


@ANCHOR_GENERATOR_REGISTRY.register()
class RoundedAnchorGenerator(DefaultAnchorGenerator):
    """Generates anchors as Caffe's Faster R-CNN does, ordered by aspect ratio and then by size.

    Each shape is rounded to whole pixels at size 16 and then scaled, so size 64 at ratio 0.5 is 92
    x 48 where Detectron2 has 90.5 x 45.3.
    """

    def generate_cell_anchors(
        self, sizes: Sequence[float], aspect_ratios: Sequence[float]
    ) -> Tensor:
        shapes = []
        for ratio in aspect_ratios:
            width = round(16 / math.sqrt(ratio))
            shapes += [(width * size / 16, round(width * ratio) * size / 16) for size in sizes]
        half = torch.tensor(shapes) / 2
        return torch.cat([-half, half], dim=1)
