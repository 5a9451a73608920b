"""Faster kernels for inference on an x86 CPU. All uses of private PyTorch operators are here.

Each kernel gives the same result as the standard PyTorch function that its docstring names. It
falls back to that function in training, on other devices, where this PyTorch lacks an operator, and
if `enabled` is False. DENSECAP_FAST_CPU=0 in the environment sets `enabled` to False.
"""

import os
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.weak import WeakIdKeyDictionary

from . import winograd

enabled = os.getenv("DENSECAP_FAST_CPU") != "0"

_LEAST_WINOGRAD_CHANNELS = 256
_derived = WeakIdKeyDictionary()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear` with oneDNN, which for few rows is up to twice as fast as MKL."""
    if _applies(inputs) and _works(_onednn_linear, F.linear, (2, 3), (4, 3), (4,)):
        return _onednn_linear(inputs, weight, bias)
    return F.linear(inputs, weight, bias)


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if isinstance(weight, nn.Parameter):  # The cached, packed copy doubles the weight's memory.
        weight = derived(partial(torch.ops.mkldnn._reorder_linear_weight, weight), weight)
    else:
        weight = weight.contiguous()  # For a slice, oneDNN has only its very slow reference code.
    return _packed_linear(inputs, weight, bias)


@torch.no_grad()
def pack_linears(frozen: nn.Module) -> None:
    """Make a frozen module's `nn.Linear` layers use oneDNN, if `linear` would, for good.

    Their weights are replaced by packed ones, so they take no more memory, and cannot be moved.
    """
    for layer in frozen.modules():
        if not isinstance(layer, nn.Linear) or not _applies(layer.weight):
            continue
        if _works(_onednn_linear, F.linear, (2, 3), (4, 3), (4,)):
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight)
            vars(layer)["forward"] = partial(_packed_linear, weight=packed, bias=layer.bias)
            del layer.weight


def _packed_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def conv3x3(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.conv2d` with padding 1, by Winograd's transform if there are many channels."""
    if weight.shape[1] < _LEAST_WINOGRAD_CHANNELS or not _applies(inputs):
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return F.conv2d(inputs, weight, bias, padding=1)
    kernels = derived(partial(winograd.transform_kernels, weight), weight)
    maps = torch.stack([winograd.convolve(image, kernels) for image in inputs.movedim(1, 3)])
    return (maps if bias is None else maps.add_(bias)).movedim(3, 1)


def derived(compute: Callable[[], Tensor], weight: Tensor, *others: Tensor) -> Tensor:
    """Return `compute()`, cached until `weight` or one of the `others` changes.

    The cache holds one result for each `weight`. It is computed without gradients or autocast.
    """
    version = [(w.data_ptr(), w.is_inference() or w._version) for w in (weight, *others)]
    entry = _derived.get(weight)
    if entry is None or entry[0] != version:
        with torch.no_grad(), torch.autocast(weight.device.type, enabled=False):
            entry = _derived[weight] = version, compute()
    return entry[1]


def forget_derived(module: nn.Module, *_: object) -> None:
    """Clear the results that `derived` has cached for the module's weights.

    Call this after a fused optimiser step or an edit through `.data`, since `derived` cannot detect
    those changes.
    """
    for weight in module.parameters():
        _derived.pop(weight, None)


def has_native_bfloat16() -> bool:
    """Tell whether this CPU multiplies in bfloat16 faster than in float32."""
    allowed = enabled and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return allowed and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def _applies(inputs: Tensor) -> bool:
    return (
        enabled
        and inputs.is_cpu
        and inputs.dtype == torch.float
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


@cache
def _works(fast: Callable, plain: Callable, *shapes: tuple[int, ...]) -> bool:
    """Tell whether a private operator agrees with the plain one on a small case."""
    random = torch.Generator().manual_seed(0)
    arguments = [nn.Parameter(torch.rand(shape, generator=random)) for shape in shapes]
    try:
        return torch.allclose(fast(*arguments), plain(*arguments), atol=1e-3)
    except (AttributeError, RuntimeError, TypeError):
        return False
