"""How the trainer evaluates: its evaluator, its precision, and the model that it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..evaluation.evaluator import DenseCapEvaluator
from ..modeling.precision import frozen_dtype
from ..settings.reading import flatten


def evaluation_folder(cfg: CfgNode, dataset_name: str) -> Path:
    return Path(cfg.OUTPUT_DIR, dataset_name + "_true_boxes" * cfg.TEST.TRUE_BOXES)


def build_evaluator(cfg: CfgNode, dataset_name: str) -> DenseCapEvaluator:
    """Build the config's evaluator, which records the settings that affect the score."""
    settings = {
        "proposals": cfg.MODEL.RPN.POST_NMS_TOPK_TEST,
        "proposal NMS": cfg.MODEL.RPN.NMS_THRESH,
        "final NMS": cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
    }
    true_boxes = cfg.TEST.TRUE_BOXES
    precision = "bfloat16" if _scores_in_bfloat16(cfg) else "float32"
    return _PatientEvaluator(
        dataset_name,
        cfg.TEST.PROTOCOL,
        evaluation_folder(cfg, dataset_name),
        settings=({} if true_boxes else settings) | {"precision": precision},
        true_boxes=true_boxes,
    )


@contextmanager
def as_evaluated(cfg: CfgNode, model: nn.Module) -> Iterator[nn.Module]:
    """Yield the module that makes the predictions to score, in the precision that is recorded."""
    if isinstance(model, DistributedDataParallel):
        # Unwrap DDP: the ranks have different numbers of images, so they must not synchronise.
        model = model.module
        for buffer in model.buffers():  # Evaluate with rank 0's buffers, which get saved.
            torch.distributed.broadcast(buffer, 0)
    # By default, cuDNN rounds the inputs of a float32 convolution to ten bits of mantissa.
    shortcuts: list[tuple[Any, str]] = [(torch.backends.cudnn, "allow_tf32")]
    shortcuts += [(part, "mixed_inference") for part in model.modules()]
    turned_off = [] if _scores_in_bfloat16(cfg) else [s for s in shortcuts if getattr(*s, False)]
    for owner, name in turned_off:
        setattr(owner, name, False)
    try:
        yield _OnTrueBoxes(model) if cfg.TEST.TRUE_BOXES else model
    finally:
        for owner, name in turned_off:
            setattr(owner, name, True)


def _scores_in_bfloat16(cfg: CfgNode) -> bool:
    """Tell whether the backbone computes in bfloat16. All other models are scored in float32."""
    wanted = dict(flatten(cfg))["MODEL.VIT.BFLOAT16"]  # This does not count as using the key.
    return frozen_dtype(torch.device(cfg.MODEL.DEVICE), wanted) == torch.bfloat16


class _PatientEvaluator(DenseCapEvaluator):
    """Synchronises the ranks in the main process group, which has a long timeout, then evaluates.

    Rank 0 may still be scoring the previous dataset. Without this barrier, the other ranks would
    wait for it in the gloo group that Detectron2 gathers with, which times out after 30 minutes.
    """

    def evaluate(self) -> dict[str, dict[str, float]]:
        comm.synchronize()
        return super().evaluate()


class _OnTrueBoxes(nn.Module):
    """Makes a model caption each input's true boxes."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.training = model.training

    def forward(self, inputs: list[dict]) -> list[dict]:
        regions = [x["instances"] for x in inputs]
        given = [Instances(r.image_size, pred_boxes=r.gt_boxes) for r in regions]
        return self.model.inference(inputs, given)
