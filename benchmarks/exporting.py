#!/usr/bin/env python
"""Compare a model's ONNX export with PyTorch: how many regions agree, and how long each takes.

python benchmarks/exporting.py PHOTOS [--model starter]
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from common import densecap, report, side_by_side

from densecap_d2 import DenseCaptioner
from densecap_d2.deploy.export import plain_float32, same_regions
from densecap_d2.io.pictures import read_picture
from densecap_d2.modeling.fast_cpu.kernels import has_native_bfloat16


def measure(model: str, file: Path, photos: list[np.ndarray], repeats: int) -> dict[str, Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Stop ONNX Runtime's idle threads from spinning while PyTorch is being timed.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    words = json.loads(session.get_modelmeta().custom_metadata_map["words"])
    runs = [partial(session.run, None, {"image": bgr[:, :, ::-1].copy()}) for bgr in photos]
    outputs = [run() for run in runs]
    captioner = DenseCaptioner.load(model, "cpu")

    def agreement(keep_all: bool) -> dict[str, float]:
        expected = captioner.describe_all(photos, keep_all=keep_all, batch_size=1)
        same = np.concatenate(
            [same_regions(*p, words) for p in zip(expected, outputs, strict=True)]
        )
        return {"regions": len(same), "same": same.mean()}

    with plain_float32():  # Float32 goes first, as bfloat16 rounds the weights permanently.
        results = {"float32": {"all": agreement(True), "shown": agreement(False)}}
    results["default"] = {"all": agreement(True), "shown": agreement(False)}
    every = partial(captioner.describe, photos[0], keep_all=True)
    return results | side_by_side({"onnx": runs[0], "pytorch": every}, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a folder of JPEGs, at any depth")
    add("--model", default="cocg")
    add("--count", type=int, default=50, help="how many of them to use")
    add("--repeats", type=int, default=10)
    add("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    photos = [read_picture(file) for file in sorted(args.photos.rglob("*.jpg"))[: args.count]]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        export = densecap("export", args.model, "--output", file)
        export["file_MB"] = file.stat().st_size // 10**6
        results = measure(args.model, file, photos, args.repeats)
    about = {"model": args.model, "photos": len(photos), "native_bfloat16": has_native_bfloat16()}
    report(about | {"export": export} | results, args.json)


if __name__ == "__main__":
    main()
