"""Building the model that a config describes, with either meta-architecture."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from . import everyday, modeling  # noqa: F401 (Importing registers the models' parts.)
from .checkpoint import ModelFile, local_path
from .checkpoint.fit import load_what_fits
from .errors import DenseCapError, registered
from .modeling import CaptioningRCNN
from .settings.migration import architecture_name
from .settings.reading import check_device


def architecture_of(cfg: CfgNode) -> type[CaptioningRCNN]:
    """Return the class of the config's model."""
    name, options = architecture_name(cfg), cfg.MODEL.DENSECAP
    if name != "DenseCapRCNN":
        return registered("MODEL.META_ARCHITECTURE", name, META_ARCH_REGISTRY)
    if options.DETECTOR.OPEN_VOCABULARY:
        raise DenseCapError(
            "An open-vocabulary detector needs the names of a GroundedDecoder. Start from the "
            "config cocg_siglip, or set MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY False."
        )
    if cfg.INPUT.DENSECAP.NAMES or cfg.INPUT.DENSECAP.PHRASES:
        raise DenseCapError(
            "Only cocg and general learn from INPUT.DENSECAP.NAMES and PHRASES. "
            'Start from the config general_siglip, or set both to "".'
        )
    return modeling.DenseCapRCNN


def build_model(cfg: CfgNode, vocabulary: Any = None) -> CaptioningRCNN:
    """Build the config's model on its device, for a new vocabulary or that of MODEL.WEIGHTS."""
    check_device(cfg)
    return architecture_of(cfg)(cfg, vocabulary=vocabulary).to(cfg.MODEL.DEVICE)


@META_ARCH_REGISTRY.register()
def DenseCapRCNN(cfg: CfgNode, vocabulary: Any = None) -> CaptioningRCNN:
    """Build a config of that MODEL.META_ARCHITECTURE for Detectron2's own tools.

    This is registered in place of the class, because the config.yaml of a `cocg` or `general` that
    was trained before 0.3.0 has that name too, and `merge_from_file` does not upgrade it.
    """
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
