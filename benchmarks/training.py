"""Measures `cocg_vgg16`'s training throughput, and the share of a step spent waiting for data."""

import json
import logging
import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from detectron2.engine.hooks import CallbackHook, PeriodicCheckpointer
from paper_model import SIZE, WORDS, paper_config, scattered_boxes
from streaming import write_photo

from densecap_d2 import DenseCapTrainer, register_densecap_dataset

IMAGES, REGIONS, OBJECTS = 400, 50, 9


def generate(folder: Path) -> None:
    """Write a dataset of 640 x 480 photos, with random objects and phrases of 2 to 8 words."""
    rng = random.Random(0)
    (folder / "images").mkdir()
    photo = write_photo(folder / "photo.jpg")
    corners = (scattered_boxes(1000).tensor * 640 / SIZE[1]).int().tolist()
    boxes = [{"x": x, "y": y, "width": u - x, "height": v - y} for x, y, u, v in corners]
    images, regions, objects = [], [], []
    for i in range(IMAGES):
        os.link(photo, folder / f"images/{i}.jpg")
        images.append({"image_id": i, "width": 640, "height": 480})
        phrases = (" ".join(rng.choices(WORDS, k=rng.randint(2, 8))) for _ in range(REGIONS))
        regions.append({"id": i, "regions": [{**rng.choice(boxes), "phrase": p} for p in phrases]})
        objects += [
            {"image_id": i, "bbox": list(box.values()), "score": 0.9, "label": "thing"}
            for box in rng.sample(boxes, OBJECTS)
        ]
    files = {"image_data": images, "region_descriptions": regions, "objects": objects}
    for name, value in (files | {"splits": {"train": list(range(IMAGES))}}).items():
        (folder / f"{name}.json").write_text(json.dumps(value))


def train(device: str, folder: Path, batch: int, steps: int, *overrides: object) -> dict[str, Any]:
    options = {
        "DATASETS.TRAIN": ("generated_train",),
        "DATASETS.TEST": (),
        "MODEL.BACKBONE.WEIGHTS": "",
        "MODEL.PIXEL_STD": [64.0] * 3,
        "MODEL.DENSECAP.DETECTOR.NAME": "",
        "SOLVER.BASE_LR": 1e-6,
        "SOLVER.IMS_PER_BATCH": batch,
        "SOLVER.MAX_ITER": steps,
        "OUTPUT_DIR": folder / "output",
    }
    cfg = paper_config(device, *(part for pair in options.items() for part in pair), *overrides)
    trainer = DenseCapTrainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer._hooks = [h for h in trainer._hooks if not isinstance(h, PeriodicCheckpointer)]
    ends: list[float] = []
    trainer.register_hooks([CallbackHook(after_step=lambda _: ends.append(time.perf_counter()))])
    trainer.train()
    warm_up = max(steps // 3, 1)
    seconds = (ends[-1] - ends[warm_up - 1]) / (steps - warm_up)
    waits = [wait for wait, _ in trainer.storage.history("data_time").values()[warm_up:]]
    return {"images_per_s": batch / seconds, "loader_share": statistics.mean(waits) / seconds}


def training(device: str) -> dict[str, Any]:
    """Time training with the trunk frozen, as in the schedule's first third, and unfrozen."""
    logging.disable(logging.INFO)
    settings = [(1, False, 3)]
    if device != "cpu":
        settings = [(1, False, 45), (1, True, 45), (8, False, 24), (8, True, 24)]
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        register_densecap_dataset("generated", folder)
        for batch, mixed, steps in settings:
            for trunk, step in (("frozen", steps), ("training", 0)):
                name = f"batch {batch}, {'bfloat16' if mixed else 'float32'}, trunk {trunk}"
                options = "SOLVER.AMP.ENABLED", mixed, "SOLVER.UNFREEZE_TRUNK_AT", step
                results[name] = train(device, Path(folder), batch, steps, *options)
    return results
