#!/usr/bin/env python
"""Each trick of kernels.py beside its plain path, on the shapes that `cocg_vgg16` gives it."""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from common import report, side_by_side
from torch import nn

from densecap_d2.modeling.decoders.lstm.cell import GuidedLSTM
from densecap_d2.modeling.fast_cpu import kernels
from densecap_d2.modeling.layers import Conv3x3, Linear, MaxPool2x2

REGIONS, DIM, WORDS = 300, 512, 10001


def switched(enabled: bool, run: Callable) -> None:
    kernels.enabled = enabled
    run()


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    codes, tokens = torch.randn(REGIONS, DIM), torch.randint(WORDS, [REGIONS])
    lstm, embedding = GuidedLSTM(DIM, guided=True), nn.Embedding(WORDS, DIM)
    maps = torch.randn(1, 256, 135, 180).contiguous(memory_format=torch.channels_last)
    stage = nn.Sequential(Conv3x3(3, 64), Conv3x3(64, 64), MaxPool2x2())
    tricks: dict[str, Callable] = {
        "linear": partial(Linear(DIM, WORDS), codes),
        "map_rows": partial(lstm.project_words, embedding, tokens),
        "row_maxima": partial(kernels.row_maxima, torch.randn(REGIONS, WORDS)),
        "tanh": partial(kernels.tanh, codes),
        "gelu": partial(kernels.gelu, torch.randn(192, 3072)),  # In the general model's trunk.
        "conv3x3": partial(Conv3x3(256, 256), maps),
        "in_strips": partial(kernels.in_strips, stage, torch.randn(1, 3, 540, 720), 2, 2),
    }
    results = {}
    for name, run in tricks.items():
        runs = {"fast": partial(switched, True, run), "plain": partial(switched, False, run)}
        results[name] = side_by_side(runs, 9)["ms"]
    report({"instructions": torch.backends.cpu.get_cpu_capability(), "ms": results}, args.json)
