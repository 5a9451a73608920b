"""The shipped configs and models by name, as in `detectron2.model_zoo`.

A name is a shipped model's ("general"), a shipped config's ("cocg_vgg16"), or a config's path.
"""

from pathlib import Path

from detectron2.config import CfgNode

from .architectures import build_model, load_for_inference
from .checkpoint.locations import SCHEME, SHIPPED
from .errors import DenseCapError
from .modeling import CaptioningRCNN
from .settings.reading import find_config, load_config

__all__ = ["get", "get_checkpoint_url", "get_config", "get_config_file"]


def get_config_file(config_path: str) -> str:
    """Return the path of the YAML file of a shipped model or config."""
    return str(find_config(SHIPPED.get(config_path, config_path)))


def get_checkpoint_url(config_path: str) -> str:
    """Return the value of MODEL.WEIGHTS for the model that ships with this config."""
    file = Path(get_config_file(config_path)).resolve()
    for model, config in SHIPPED.items():
        if file == find_config(config).resolve():
            return SCHEME + model
    raise DenseCapError(
        f"No trained model ships for {config_path}. Train it, or use one of {', '.join(SHIPPED)}."
    )


def get_config(config_path: str, trained: bool = False) -> CfgNode:
    """Load a config.

    Args:
        config_path: a shipped model's name, a shipped config's, or a path.
        trained: whether to set MODEL.WEIGHTS to the shipped model.
    """
    cfg = load_config(get_config_file(config_path))
    if trained:
        cfg.MODEL.WEIGHTS = get_checkpoint_url(config_path)
    return cfg


def get(config_path: str, trained: bool = False, device: str | None = None) -> CaptioningRCNN:
    """Build a model.

    Args:
        config_path: as for `get_config`.
        trained: whether to load the shipped weights, ready to predict. Otherwise they are random.
        device: such as "cpu". The default is CUDA where there is a GPU.
    """
    cfg = get_config(config_path, trained)
    cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
    return load_for_inference(cfg) if trained else build_model(cfg)
