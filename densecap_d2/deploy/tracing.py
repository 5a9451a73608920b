"""Workarounds that let PyTorch's ONNX tracer export a graph for pictures of any size."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class Traceable(nn.Module):
    """Wraps a module, and replaces the calls that the tracer gets wrong with equivalent ones."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> Any:
        with _StandIns():
            return self.module(*inputs)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the tracer, which warns of each constant and prints a failed trace in full."""
    sys.stdout.flush()
    stdout = os.dup(1)
    try:
        with warnings.catch_warnings(), Path(os.devnull).open("w") as nowhere:
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 1)
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


class _StandIns(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return _STAND_INS.get(function.__name__, function)(*args, **(kwargs or {}))


class _SmoothResize(torch.autograd.Function):
    """Bilinear or bicubic resizing of (N, C, H, W) with antialiasing, as Pillow does it."""

    @staticmethod
    def forward(context: Any, images: Tensor, shape: Tensor, mode: str) -> Tensor:
        return F.interpolate(images, shape[2:].tolist(), mode=mode, antialias=True)

    @staticmethod
    def symbolic(graph: Any, images: Any, shape: Any, mode: str) -> Any:
        unused = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        options = {"antialias_i": 1, "exclude_outside_i": 1, "cubic_coeff_a_f": -0.5}
        return graph.op(
            "Resize", images, unused, unused, shape, mode_s=mode.removeprefix("bi"), **options
        )


def _argsort(values: Tensor, *dim: int, stable: bool = False, **options: Any) -> Tensor:
    """Sort without `stable=`, which the exporter refuses. ONNX's sort is always stable."""
    return values.argsort(*dim, **options)


def _batch_norm(inputs: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor:
    """Apply batch norm with explicit weights, as the exporter may not know the channel count."""
    if options["weight"] is None:
        options |= {"weight": torch.ones_like(mean), "bias": torch.zeros_like(mean)}
    return F.batch_norm(inputs, mean, variance, **options)


def _interpolate(images: Tensor, size: Any = None, *more: Any, **options: Any) -> Tensor:
    if options.get("antialias"):
        shape = [torch.as_tensor(side) for side in (*images.shape[:2], *size)]
        return _SmoothResize.apply(images, torch.stack(shape), options["mode"])
    return F.interpolate(images, size, *more, **options)


def _new_tensor(like: Tensor, values: Any, **options: Any) -> Tensor:
    """Stack a list that holds traced values, which would otherwise become constants."""

    def is_traced(value: Any) -> bool:
        return any(map(is_traced, value)) if isinstance(value, list) else torch.is_tensor(value)

    if isinstance(values, list) and is_traced(values):
        return torch.stack([_new_tensor(like, value, **options) for value in values])
    if torch.is_tensor(values):
        return values.to(options.get("dtype", like.dtype))
    return like.new_tensor(values, **options)


def _log_softmax(logits: Tensor, dim: int, **_: Any) -> Tensor:
    """Compute a log-softmax without `out=`, which cannot be traced."""
    return logits.log_softmax(dim)


def _pad_sequence(sequences: list[Tensor], batch_first: bool, *_: Any) -> Tensor:
    (only,) = sequences  # There is one picture.
    return only.unsqueeze(0 if batch_first else 1)


def _unflatten(values: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Unflatten with `reshape`, since after `unflatten` the exporter makes all sizes constant."""
    dim %= values.dim()
    return values.reshape(*values.shape[:dim], *sizes, *values.shape[dim + 1 :])


_STAND_INS: dict[str, Callable] = {
    "argsort": _argsort,
    "batch_norm": _batch_norm,
    "interpolate": _interpolate,
    "log_softmax": _log_softmax,
    "new_tensor": _new_tensor,
    "pad_sequence": _pad_sequence,
    "unflatten": _unflatten,
}
