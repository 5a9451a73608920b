"""Decides on which devices to compute in bfloat16."""

from contextlib import AbstractContextManager, nullcontext

import torch

from .fast_cpu.kernels import has_native_bfloat16


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def mixed_precision(device: torch.device, wanted: bool) -> AbstractContextManager:
    """Return an autocast to bfloat16 if that is wanted and fast, or else an empty context."""
    if wanted and has_bfloat16(device):
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()


def frozen_dtype(device: torch.device, bfloat16: bool) -> torch.dtype:
    """Return the type for a frozen network's weights: bfloat16 if it is wanted and fast."""
    fast = has_native_bfloat16() if device.type == "cpu" else has_bfloat16(device)
    return torch.bfloat16 if bfloat16 and fast else torch.float
