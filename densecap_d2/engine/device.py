"""Logging which device a run uses, and warning if it leaves a GPU unused."""

import logging
import os
import subprocess

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..settings.reading import check_device

logger = logging.getLogger(__name__)


def describe_device(cfg: CfgNode) -> str:
    device = torch.device(cfg.MODEL.DEVICE)
    detail = {
        "cpu": lambda: f", threads: {torch.get_num_threads()}",
        "cuda": lambda: f", {torch.cuda.get_device_name(device)}",
    }.get(device.type, str)()
    processes = f", processes: {comm.get_world_size()}" * (comm.get_world_size() > 1)
    return f"Device: {device}{detail}{processes}. PyTorch {torch.__version__}."


def log_device(cfg: CfgNode) -> None:
    check_device(cfg)
    logger.info(describe_device(cfg))
    if torch.device(cfg.MODEL.DEVICE).type == "cpu" and _has_gpu():
        logger.warning("This machine has a GPU, but this run is on the CPU. %s", _remedy())


def _has_gpu() -> bool:
    """Tell whether the machine has a GPU, even one that PyTorch cannot see."""
    if torch.cuda.is_available():
        return True
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listed.stdout.startswith(b"GPU ")


def _remedy() -> str:
    if torch.cuda.is_available():
        return "To use it, set MODEL.DEVICE cuda."
    if not torch.version.cuda:
        return (
            "This PyTorch was built without CUDA. Run `make env BUILD=cuda`, or install the CUDA "
            "builds of PyTorch and Detectron2."
        )
    if (visible := os.getenv("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}. Unset it, or name a GPU in it."
    return f"PyTorch cannot reach it. Install a driver that supports CUDA {torch.version.cuda}."
