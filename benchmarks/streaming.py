"""The time and memory of the `predict` command as the number of photos grows."""

import os
import tempfile
from pathlib import Path
from typing import Any

from common import densecap
from matplotlib import get_data_path
from PIL import Image, ImageOps


def write_photo(path: Path) -> Path:
    """Matplotlib's sample photo, cropped to 640 x 480."""
    with Image.open(Path(get_data_path(), "sample_data/grace_hopper.jpg")) as photo:
        ImageOps.fit(photo, (640, 480)).save(path)
    return path


def images(device: str) -> dict[str, Any]:
    results = {}
    for count in (1, 100, 1000):  # One photo shows the start-up.
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            photo = write_photo(folder / "0.jpg")
            for i in range(1, count):
                os.link(photo, folder / f"{i}.jpg")
            output = ["--model", "starter", "--json", folder / "regions.json"]
            results[str(count)] = densecap("predict", folder, "--device", device, *output)
    return results
