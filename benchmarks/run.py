#!/usr/bin/env python
"""Measure the speed of inference and training. docs/measurements.md has the main figures."""

import multiprocessing
import resource
import sys
import warnings
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from common import report
from predicting import decoder, default_model, image, proposals, shipped, vlm
from streaming import images, startup
from training import training

MEASURES = {
    f.__name__: f
    for f in (decoder, image, default_model, shipped, vlm, startup, proposals, images, training)
}
HEADLINES = (
    "decoder_speedup",
    "decoder_top10_speedup",
    "image_over_floor",
    "cocg_over_frozen",
    "cocg_vs_detr_speedup",
    "general_vs_detr_speedup",
    "general_vs_vlm_speedup",
    "starter_vs_detr_speedup",
    "startup_over_import",
)


def measure(name: str, device: str) -> dict[str, Any]:
    warnings.simplefilter("ignore", UserWarning)
    results = MEASURES[name](device)
    # These run subprocesses, so this process's peak is irrelevant.
    if name in ("startup", "images"):
        return results
    if device == "cpu":
        return results | {"peak_MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}
    return results | {"peak_GPU_MB": torch.cuda.max_memory_allocated(device) // 2**20}


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    if args.device != "cpu" and not torch.cuda.is_available():
        sys.exit(f"--device is {args.device}, but PyTorch finds no GPU. Leave the option out.")

    details = {}
    # Each measure runs in a new process, so that its peak memory is not that of an earlier one.
    for name in args.only:
        print(f"Measuring: {name}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            details[name] = process.submit(measure, name, args.device).result()
    setting = {
        "device": "cpu" if args.device == "cpu" else torch.cuda.get_device_name(args.device),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    headlines = {key: d.pop(key) for d in details.values() for key in HEADLINES if key in d}
    report(setting | headlines | details, args.json)
