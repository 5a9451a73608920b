"""Builds the ROI head's matcher, encoder, scorer and decoder from the config."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling.matcher import Matcher
from torch import Tensor

from ...checkpoint import ModelFile
from ...errors import DenseCapError, registered
from ...structures import Corpus
from ..decoders import DECODER_REGISTRY, CaptionDecoder
from ..decoders.grounded.decoder import GroundedDecoder
from ..decoders.lstm import LSTMDecoder
from ..decoders.lstm.hinted import HintedDecoder
from ..decoders.naming.decoder import NamingDecoder
from .encoder import RegionEncoder
from .graded_scorers import GradedScorer, SourceScorer
from .grounded.encoder import GroundedEncoder
from .hinted_encoder import HintedEncoder
from .scorer import Scorer
from .siglip_encoder import SiglipEncoder


class FairMatcher(Matcher):
    """Breaks IoU ties at random, so that every phrase of a shared ground-truth box is trained.

    Detectron2's `Matcher` always picks the first of several identical boxes.
    """

    def __call__(self, iou: Tensor) -> tuple[Tensor, Tensor]:
        return super().__call__(iou * (1 + 1e-4 * torch.rand_like(iou)))


def build_matcher(cfg: CfgNode) -> Matcher:
    matcher = FairMatcher if cfg.MODEL.DENSECAP.FAIR_MATCHING else Matcher
    return matcher(cfg.MODEL.ROI_HEADS.IOU_THRESHOLDS, cfg.MODEL.ROI_HEADS.IOU_LABELS)


def build_encoder(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> RegionEncoder:
    if issubclass(decoder_class(cfg), GroundedDecoder):
        if cfg.MODEL.ROI_HEADS.NAME == "DenseCapROIHeads":
            raise DenseCapError("GroundedDecoder needs MODEL.ROI_HEADS.NAME GroundedROIHeads.")
        return GroundedEncoder(cfg, input_shape)
    if issubclass(decoder_class(cfg), NamingDecoder):
        return SiglipEncoder(cfg, input_shape)
    has_extras = cfg.MODEL.DENSECAP.EXTRA_FEATURES or cfg.MODEL.DENSECAP.HINT_FEATURES
    return (HintedEncoder if has_extras else RegionEncoder)(cfg, input_shape)


def build_scorer(fc_dim: int, graded: bool, source_weights: Sequence[float]) -> Scorer:
    if source_weights:
        return SourceScorer(fc_dim, source_weights)
    return (GradedScorer if graded else Scorer)(fc_dim)


def decoder_class(cfg: CfgNode) -> type[CaptionDecoder]:
    options = cfg.MODEL.DENSECAP
    decoder = registered("MODEL.DENSECAP.DECODER.NAME", options.DECODER.NAME, DECODER_REGISTRY)
    return HintedDecoder if decoder is LSTMDecoder and options.HINT_FEATURES else decoder


def as_trained(cfg: CfgNode) -> CfgNode:
    """Return a copy of the config that names the decoder with which the weights were trained.

    The copy differs only for a decoder that borrows another's weights (`CaptionDecoder.rewords`).
    """
    cfg = cfg.clone()
    cfg.defrost()
    options = cfg.MODEL.DENSECAP.DECODER
    options.NAME = decoder_class(cfg).rewords or options.NAME
    return cfg


def refuse_rewording(cfg: CfgNode, command: str, instead: str) -> None:
    """Raise if the config's decoder rewrites captions with a pretrained language model.

    The error says that `command` does not support such a model, and ends with the advice `instead`.
    """
    if decoder_class(cfg).rewords:
        raise DenseCapError(
            f"`{command}` does not take the detailed model, or any other with "
            f"{cfg.MODEL.DENSECAP.DECODER.NAME}: a pretrained language model writes its captions. "
            + instead
        )


def build_decoder(cfg: CfgNode, vocabulary: Any = None) -> CaptionDecoder:
    """Build the config's decoder with this vocabulary, that of MODEL.WEIGHTS, or an empty one.

    `DefaultPredictor` builds a model before it loads weights, and then skips tensors of another
    shape. So the decoder has to be sized from the file while it is being built.
    """
    decoder = decoder_class(cfg)
    if vocabulary is None:
        trained_as = decoder.rewords or cfg.MODEL.DENSECAP.DECODER.NAME
        vocabulary = ModelFile.named_by(cfg).vocabulary_for(trained_as)
    if vocabulary is None:
        vocabulary = decoder.learn_vocabulary(cfg, Corpus())
    return decoder(cfg, vocabulary)
