"""PyTorch's layers, with other kernels where those predict faster on a CPU."""

import torch
from detectron2.layers import cat
from torch import Tensor, nn
from torch.nn import functional as F


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. oneDNN multiplies large weights with few rows up to twice as fast as MKL does."""
    if _predicting_on_x86(inputs) and torch.backends.mkldnn.is_available():
        weight = weight.contiguous()  # For a slice, oneDNN has only its very slow reference code.
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return F.linear(inputs, weight, bias)


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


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


def _predicting_on_x86(inputs: Tensor, kinds: tuple[str, ...] = ("AVX2", "AVX512")) -> bool:
    return (
        inputs.is_cpu
        and inputs.dtype == torch.float
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability() in kinds
    )
