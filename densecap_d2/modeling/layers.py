"""PyTorch's layers, with other kernels where those predict faster on a CPU."""

from functools import partial

import torch
from detectron2.layers import cat
from torch import Tensor, nn
from torch.nn import functional as F

from .derived import derived

_MOST_PACKED = 2**23  # Elements. Larger weights gain nothing from a packed copy.


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. oneDNN multiplies large weights with few rows up to twice as fast as MKL does."""
    if not (_predicting_on_x86(inputs) and torch.backends.mkldnn.is_available()):
        return F.linear(inputs, weight, bias)
    if isinstance(weight, nn.Parameter) and weight.numel() <= _MOST_PACKED:
        weight = derived(partial(torch.ops.mkldnn._reorder_linear_weight, weight), weight)
    else:
        weight = weight.contiguous()  # For a slice, oneDNN has only its very slow reference code.
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def row_maxima(values: Tensor) -> tuple[Tensor, Tensor]:
    """`values.max(dim=1)`, which NumPy does in half the time."""
    if not _predicting_on_x86(values):
        return values.max(dim=1)
    columns = torch.from_numpy(values.numpy().argmax(axis=1))
    return values.gather(1, columns[:, None]).squeeze(1), columns


def tanh(values: Tensor) -> Tensor:
    """By way of the sigmoid, whose kernel is faster."""
    if not _predicting_on_x86(values):
        return values.tanh()
    return (2 * values).sigmoid_().mul_(2).sub_(1)


class Conv3x3(nn.Conv2d):
    """Wide and large maps take NNPACK's Winograd transform, which multiplies a fifth as often."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size=3, padding=1)

    def forward(self, inputs: Tensor) -> Tensor:
        # NNPACK has no wider kernels than AVX2's, and on small maps its set-up outweighs the gain.
        pays = self.out_channels >= 128 and inputs.shape[2] * inputs.shape[3] >= 4096
        if pays and _predicting_on_x86(inputs, ("AVX2",)) and torch._nnpack_available():
            images = inputs.contiguous().split(1)  # For a batch it would take a slower algorithm.
            maps = [torch._nnpack_spatial_convolution(x, self.weight, self.bias, 1) for x in images]
            return cat(maps)
        return super().forward(inputs.contiguous(memory_format=torch.channels_last))


class MaxPool2x2(nn.Module):
    """Rounds sizes up, as Caffe does. PyTorch's kernel also finds indices, which takes longer."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not _predicting_on_x86(inputs):
            return F.max_pool2d(inputs, 2, ceil_mode=True)
        inputs = _pair_maxima(inputs)
        return _pair_maxima(inputs.mT).mT


def _pair_maxima(maps: Tensor) -> Tensor:
    even, odd = maps[:, :, 0::2], maps[:, :, 1::2]
    pairs = odd.shape[2]
    maxima = torch.maximum(even[:, :, :pairs], odd)
    return maxima if pairs == even.shape[2] else torch.cat([maxima, even[:, :, pairs:]], dim=2)


def _predicting_on_x86(inputs: Tensor, kinds: tuple[str, ...] = ("AVX2", "AVX512")) -> bool:
    return (
        inputs.is_cpu
        and inputs.dtype == torch.float
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability() in kinds
    )
