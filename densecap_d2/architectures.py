"""Building the model that a config describes, with either meta-architecture."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from . import everyday, modeling
from .checkpoint import ModelFile, local_path
from .checkpoint.fit import load_what_fits
from .errors import DenseCapError, registered
from .modeling import CaptioningRCNN
from .settings.migration import architecture_name
from .settings.reading import check_device


def architecture_of(cfg: CfgNode) -> type[CaptioningRCNN]:
    """Return the class of the config's model."""
    name, options = architecture_name(cfg), cfg.MODEL.DENSECAP
    if name == "EverydayRCNN":
        # A config.yaml of 0.2.0's cocg has the second name.
        if (head := cfg.MODEL.ROI_HEADS.NAME) not in ("DenseCapROIHeads", "GroundedROIHeads"):
            raise DenseCapError(
                f"MODEL.ROI_HEADS.NAME is {head!r}, but cocg, detailed and general have no ROI "
                "head to replace. Set it to DenseCapROIHeads. To change such a model, register a "
                "subclass of EverydayRCNN, and name that in MODEL.META_ARCHITECTURE."
            )
        return everyday.EverydayRCNN
    if name != "DenseCapRCNN":
        return registered("MODEL.META_ARCHITECTURE", name, META_ARCH_REGISTRY)
    if options.DETECTOR.OPEN_VOCABULARY:
        raise DenseCapError(
            "An open-vocabulary detector needs the names of a GroundedDecoder. Start from the "
            "config cocg_siglip, or set MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY False."
        )
    texts = cfg.INPUT.DENSECAP
    if options.DECODER.NAME == "LSTMDecoder" and (texts.NAMES or texts.PHRASES):
        raise DenseCapError(
            "LSTMDecoder does not learn from INPUT.DENSECAP.NAMES and PHRASES. "
            'Start from the config general_siglip, or set both to "".'
        )
    return modeling.DenseCapRCNN


def build_model(cfg: CfgNode, vocabulary: Any = None) -> CaptioningRCNN:
    """Build the config's model on its device, for a new vocabulary or that of MODEL.WEIGHTS."""
    check_device(cfg)
    return architecture_of(cfg)(cfg, vocabulary=vocabulary).to(cfg.MODEL.DEVICE)


# Detectron2's own tools get these functions in place of the two classes, so that the decoder's name
# picks the class for them too. The config.yaml of a `cocg` of 0.2.0 says DenseCapRCNN.
@META_ARCH_REGISTRY.register()
def DenseCapRCNN(cfg: CfgNode, vocabulary: Any = None) -> CaptioningRCNN:
    return build_model(cfg, vocabulary)


@META_ARCH_REGISTRY.register()
def EverydayRCNN(cfg: CfgNode, vocabulary: Any = None) -> CaptioningRCNN:
    return build_model(cfg, vocabulary)


def load_for_inference(cfg: CfgNode) -> CaptioningRCNN:
    """Build the config's model in eval mode and load MODEL.WEIGHTS. Raise if they do not match."""
    check_device(cfg)
    if not cfg.MODEL.WEIGHTS:
        raise DenseCapError("MODEL.WEIGHTS is empty. Set it to a file that training wrote.")
    file = ModelFile.read(local_path(cfg.MODEL.WEIGHTS))
    model = build_model(cfg).eval()
    load_what_fits(model, file.state)
    model.check_weights(cfg.MODEL.WEIGHTS)
    return model
