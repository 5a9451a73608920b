#!/usr/bin/env python
"""Measure the time and memory of `prepare` on generated data, at Visual Genome's size and a tenth.

It needs Linux and 1.5 GB of disk. The pictures are links to a few JPEGs of 500 x 375.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from common import densecap, report
from PIL import Image, ImageFilter

IMAGES, REGIONS = 108_077, 50

# This script prints how many MB of private memory a forked data loader worker gains by reading
# every training region.
WORKER = """
import os, sys
from detectron2.data import DatasetFromList
from densecap_d2 import register_densecap_dataset
from densecap_d2.data.catalog import load_dataset, regions_of

def private():
    rows = (line.split() for line in open("/proc/self/smaps_rollup"))
    return sum(int(row[1]) for row in rows if row[0] == "Private_Dirty:") // 1024

register_densecap_dataset("generated", sys.argv[1])
images = DatasetFromList(load_dataset("generated_train"), copy=False)
if os.fork() == 0:
    before = private()
    for i in range(len(images)):
        regions_of(images[i])
    print(private() - before, flush=True)
    os._exit(0)
os.wait()
"""


def generate(folder: Path, count: int) -> None:
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 7))) for _ in range(20_000)]
    phrases = [" ".join(rng.choices(words, k=rng.randint(2, 8))) for _ in range(100_003)]
    (folder / "images").mkdir()
    picture = Image.effect_noise((500, 375), 60).filter(ImageFilter.SMOOTH).convert("RGB")
    for i in range(count):
        if i < 10:
            picture.save(folder / f"images/{i}.jpg")
        else:
            os.link(folder / f"images/{i % 10}.jpg", folder / f"images/{i}.jpg")
    images = [{"image_id": i, "width": 500, "height": 375, "url": f"{i}.jpg"} for i in range(count)]
    (folder / "image_data.json").write_text(json.dumps(images))
    with (folder / "region_descriptions.json").open("w") as file:
        for i in range(count):
            regions = [
                {"region_id": n, "image_id": i, "phrase": phrases[n % len(phrases)]}
                | {"x": n % 251, "y": n % 181, "width": 9 + n % 239, "height": 9 + n % 179}
                for n in range(i * REGIONS, (i + 1) * REGIONS)
            ]
            file.write(("," if i else "[") + json.dumps({"regions": regions, "id": i}))
        file.write("]")


def measure(count: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), count)
        os.sync()
        results = {"first": densecap("prepare", folder), "later": densecap("prepare", folder)}
        os.sync()
        growth = subprocess.check_output([sys.executable, "-c", WORKER, folder], text=True)
        return {"regions": count * REGIONS, **results, "worker_growth_MB": int(growth)}


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    report({"tenth": measure(IMAGES // 10), "full": measure(IMAGES)}, parser.parse_args().json)
