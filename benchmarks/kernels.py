#!/usr/bin/env python
"""What each trick of fast_cpu.py saves, in the part of `cocg_vgg16` that uses it."""

from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from common import report, side_by_side
from paper_model import SIZE, encode, paper_model, random_input, scattered_boxes

from densecap_d2.modeling import fast_cpu, layers
from densecap_d2.modeling.decoders.lstm import cell, network, search

TRICKS = {
    "decoder": ("linear", "map_rows", "row_maxima", "tanh"),
    "trunk": ("conv3x3", "max_pool2x2"),
}


def switched_off(name: str) -> Callable:
    trick = getattr(fast_cpu, name)

    def plain(*arguments: object) -> object:
        fast_cpu.enabled = False
        try:
            return trick(*arguments)
        finally:
            fast_cpu.enabled = True

    return plain


def without(name: str, run: Callable) -> None:
    with ExitStack() as stack:
        for module in (layers, cell, network, search):
            if hasattr(module, name):
                stack.enter_context(patch.object(module, name, switched_off(name)))
        run()


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    model = paper_model("cpu")
    head, (boxes, encoded) = model.roi_heads, encode(model, scattered_boxes(300))
    parts = {
        "decoder": (partial(head.predict, encoded, [SIZE], [boxes], head.options), 15),
        "trunk": (partial(model.backbone, model.preprocess_image([random_input()]).tensor), 3),
    }
    results = {}
    for part, (run, repeats) in parts.items():
        runs = {f"without {name}": partial(without, name, run) for name in TRICKS[part]}
        results[part] = side_by_side({"all": run, **runs}, repeats)["ms"]
    report({"instructions": torch.backends.cpu.get_cpu_capability(), "ms": results}, args.json)
