"""Dense captioning for Detectron2.

The names in `__all__` are the public interface. They load on first use, so that the command
starts without PyTorch; using any of them registers the models and datasets with Detectron2.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if find_spec("detectron2") is None:
    raise ModuleNotFoundError(
        "densecap_d2 needs Detectron2, which is not on PyPI. Install it with "
        "`conda install -c conda-forge detectron2`, or run `make env` in a clone of densecap_d2, "
        "or build it from https://github.com/facebookresearch/detectron2",
        name="detectron2",
    )

# ruff: noqa: F405
__all__ = [
    "CONTEXT_REGISTRY",
    "DECODER_REGISTRY",
    "ENCODER_REGISTRY",
    "CaptionDecoder",
    "Captions",
    "ContextSource",
    "DenseCapError",
    "DenseCapEvaluator",
    "DenseCapMapper",
    "DenseCapROIHeads",
    "DenseCapTrainer",
    "DenseCapVideoVisualizer",
    "DenseCapVisualizer",
    "DenseCaptioner",
    "RegionEncoder",
    "add_densecap_config",
    "model_zoo",
    "register_densecap_dataset",
]

if TYPE_CHECKING:
    from ._api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        api = import_module("._api", __name__)
    except AttributeError as error:  # Python would hide it behind "cannot import name".
        raise ImportError(f"densecap_d2 failed to load: {error}") from error
    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
