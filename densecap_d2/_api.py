"""Where each public name lives. Importing this module registers everything with Detectron2."""

# ruff: noqa: F401
import densecap_d2.model_zoo as model_zoo  # `from . import` would ask this module for it.

from .config import add_densecap_config
from .data.catalog import register_densecap_dataset
from .data.mapper import DenseCapMapper
from .engine.trainer import DenseCapTrainer
from .errors import DenseCapError
from .evaluation.evaluator import DenseCapEvaluator
from .inference.captioner import DenseCaptioner
from .modeling import (
    CONTEXT_REGISTRY,
    DECODER_REGISTRY,
    ENCODER_REGISTRY,
    CaptionDecoder,
    ContextSource,
    DenseCapROIHeads,
    RegionEncoder,
)
from .structures import Captions
from .visualization.visualizer import DenseCapVideoVisualizer, DenseCapVisualizer
