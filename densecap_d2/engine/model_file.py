"""Model files: weights, vocabulary, config and a format version. A checkpoint is one with more."""

import logging
import os
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.modeling import build_model

from ..config import check_device, default_config
from ..errors import DenseCapError
from ..files import atomic_write
from ..modeling import DenseCapRCNN
from ..modeling.weights import FORMAT, FORMAT_KEY, local_path, read_checkpoint

logger = logging.getLogger(__name__)

BEST = "model_best.pth"
_LAST = "last_checkpoint"


def save_model(path: Path, state: dict[str, torch.Tensor], cfg: CfgNode, **more: Any) -> None:
    with atomic_write(path) as file:
        torch.save({FORMAT_KEY: FORMAT, "config": cfg.dump(), "model": state, **more}, file)


def find_model(path: str | os.PathLike) -> Path:
    """The file itself or, in a training output folder, its best model, or else its latest."""
    path = local_path(os.fspath(path))
    if not path.is_dir():
        return path
    last = (path / _LAST).read_text().strip() if (path / _LAST).exists() else "model_final.pth"
    for name in (BEST, last):
        if (path / name).is_file():
            return path / name
    raise DenseCapError(f"{path} holds no model. Give a model file, or training's OUTPUT_DIR.")


def read_config(path: Path) -> CfgNode:
    """A model file's config, with that file as its weights and with this machine's device."""
    data = read_checkpoint(path)
    if FORMAT_KEY not in data:
        raise DenseCapError(
            f"{path} is not a densecap_d2 model file. Give one from training or `import-caffe`."
        )
    cfg = default_config()
    device = cfg.MODEL.DEVICE
    cfg.set_new_allowed(True)  # Another version of Detectron2 may have written more options.
    cfg.merge_from_other_cfg(CfgNode(yaml.safe_load(data["config"])))
    cfg.set_new_allowed(False)
    cfg.MODEL.DEVICE, cfg.MODEL.WEIGHTS = device, str(path)
    return cfg


def export_model(source: Path, target: Path, half: bool = False) -> None:
    """Write a checkpoint's model alone: no training state, and no paths of the run."""
    cfg = read_config(source)
    state = load_for_inference(cfg).state_dict()
    cfg.MODEL.WEIGHTS = cfg.SOLVER.FEATURE_CACHE = ""
    cfg.MODEL.DEVICE, cfg.OUTPUT_DIR = "cpu", "./output"
    for key, value in state.items():
        state[key] = value.to(
            "cpu", torch.half if half and value.dim() > 1 and "pixel_" not in key else None
        )
    save_model(target, state, cfg)


def load_for_inference(cfg: CfgNode) -> DenseCapRCNN:
    """The model of `cfg` with MODEL.WEIGHTS, which must fit."""
    check_device(cfg)
    if not cfg.MODEL.WEIGHTS:
        raise DenseCapError("MODEL.WEIGHTS is empty. Set it to a file that training wrote.")
    state = read_checkpoint(local_path(cfg.MODEL.WEIGHTS))["model"]
    model = build_model(cfg).eval()
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    fitting = {k: v for k, v in state.items() if k not in shapes or shapes[k] == v.shape}
    model.load_state_dict(fitting, strict=False)
    model.check_weights(cfg.MODEL.WEIGHTS)
    return model


class Checkpointer(DetectionCheckpointer):
    """Writes model files, and never leaves one half written."""

    def __init__(self, cfg: CfgNode, model: torch.nn.Module, **checkpointables: Any) -> None:
        super().__init__(model, cfg.OUTPUT_DIR, **checkpointables)
        self.cfg = cfg

    def save(self, name: str, **more: Any) -> None:
        if not self.save_to_disk:
            return
        path = Path(self.save_dir, f"{name}.pth")
        logger.info("Saving %s", path)
        states = {key: part.state_dict() for key, part in self.checkpointables.items()}
        save_model(path, self.model.state_dict(), self.cfg, **states, **more)
        with atomic_write(path.with_name(_LAST)) as file:
            file.write(path.name.encode())
