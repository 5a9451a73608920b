"""Measures the `predict` command's start-up, and its time and memory on more and more photos."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from common import densecap, side_by_side
from matplotlib import get_data_path
from PIL import Image, ImageOps

from densecap_d2.checkpoint.locations import BORROWED, SHIPPED


def write_photo(path: Path) -> Path:
    """Write Matplotlib's sample photo, cropped to 640 x 480."""
    with Image.open(Path(get_data_path(), "sample_data/grace_hopper.jpg")) as photo:
        ImageOps.fit(photo, (640, 480)).save(path)
    return path


def startup(device: str) -> dict[str, Any]:
    """Time a process that describes one photo, against one that imports Detectron2's engine."""
    with tempfile.TemporaryDirectory() as folder:
        predict = partial(
            densecap, "predict", write_photo(Path(folder, "0.jpg")), "--device", device
        )
        names = sorted(SHIPPED.keys() - BORROWED)
        runs: dict[str, Callable] = {name: partial(predict, "--model", name) for name in names}
        importing = [sys.executable, "-c", "import detectron2.engine"]
        times = side_by_side(runs | {"import": partial(subprocess.run, importing, check=True)}, 3)
    return {"startup_over_import": times["ms"]["general"] / times["ms"]["import"], **times}


def images(device: str) -> dict[str, Any]:
    results = {}
    for count in (1, 100, 1000):  # The run on one photo measures the start-up cost.
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            photo = write_photo(folder / "0.jpg")
            for i in range(1, count):
                os.link(photo, folder / f"{i}.jpg")
            output = ["--model", "starter", "--jsonl", folder / "regions.jsonl"]
            results[str(count)] = densecap("predict", folder, "--device", device, *output)
    return results
