"""Layers that use the faster kernels of fast_cpu/kernels.py, and helpers that set up modules."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .fast_cpu.kernels import conv3x3, forget_derived, linear


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        """Compute the result of `nn.Linear`, with a faster kernel for inference on a CPU.

        Args:
            inputs: (..., in_features).

        Returns:
            The outputs (..., out_features).
        """
        return linear(inputs, self.weight, self.bias)


class Conv3x3(nn.Conv2d):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size=3, padding=1)

    def train(self, mode: bool = True) -> "Conv3x3":
        forget_derived(self)
        return super().train(mode)

    def forward(self, inputs: Tensor) -> Tensor:
        """Compute the result of `nn.Conv2d`, with a faster kernel for inference on a CPU.

        Args:
            inputs: (N, in_channels, H, W).

        Returns:
            The outputs (N, out_channels, H, W).
        """
        return conv3x3(inputs, self.weight, self.bias)


class MaxPool2x2(nn.Module):
    """Max-pools with stride 2, and rounds odd sizes up, as Caffe does."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Halve the resolution of a feature map.

        Args:
            inputs: (N, C, H, W).

        Returns:
            The pooled map (N, C, ceil(H / 2), ceil(W / 2)).
        """
        return F.max_pool2d(inputs, 2, ceil_mode=True)


def draw_normal(module: nn.Module, std: float) -> None:
    """Draw the module's weight matrices from N(0, std^2), and zero its biases."""
    for name, parameter in module.named_parameters():
        if parameter.dim() > 1:
            nn.init.normal_(parameter, std=std)
        elif "bias" in name:
            nn.init.zeros_(parameter)


def add_table(module: nn.Module, name: str, rows: list) -> None:
    """Give the module a lookup table of integers, which follows its device but is not saved."""
    module.register_buffer(name, torch.tensor(rows, dtype=torch.long), persistent=False)
