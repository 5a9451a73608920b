#!/usr/bin/env python
"""Fine-tune a model to find a class of region that its detector does not propose.

The region is the clear zone around a drawn marker, as a safety inspector might label it. A detector
finds the marker, but the zone has no outline. docs/finetune.md gives the results.
"""

import csv
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import torch
from common import densecap, report
from PIL import Image, ImageDraw

from densecap_d2 import DenseCaptioner
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.inference.runner import Sample
from densecap_d2.inference.sources import to_picture
from densecap_d2.structures import to_bbox

WORD = "snirt"
# The zone's side and the marker's diameter, as fractions of the photo's shorter side.
ZONE, MARKER = 0.4, 0.14


def add_zone(source: Path, target: Path, random: np.random.Generator) -> np.ndarray:
    """Save a copy of the photo with a marker drawn on it, and return the zone's box."""
    photo = Image.open(source).convert("RGB")
    half_zone, radius = (share * min(photo.size) / 2 for share in (ZONE, MARKER))
    centre = random.uniform(half_zone, np.array(photo.size) - half_zone)
    marker = [*(centre - radius), *(centre + radius)]
    ImageDraw.Draw(photo).ellipse(marker, "magenta", "yellow", round(radius / 3))
    photo.save(target)
    return np.r_[centre - half_zone, centre + half_zone]


@torch.no_grad()
def measure(captioner: DenseCaptioner, zones: dict[Path, np.ndarray]) -> dict[str, float]:
    """Measure the percentage of zones that the detector proposes, and that `predict` shows.

    `zones` maps each photo to its zone's box. A zone counts as shown if a region has an IoU of at
    least 0.5 with it, and WORD among its caption's first three words.
    """
    model, proposed, shown, false_alarms = captioner.model, [], [], []
    for path, box in zones.items():
        sample = Sample(captioner.cfg, to_picture(path))
        boxes = model.propose([sample.input]).proposals[0].proposal_boxes.tensor
        detected = sample.to_original(boxes[: model.detector.proposals])
        proposed.append((pairwise_iou(detected, box[None], 0) >= 0.5).any())
        result = captioner.describe(path)
        fits = pairwise_iou(result.boxes, box[None], 0)[:, 0] >= 0.5
        named = np.array([WORD in caption.split()[:3] for caption in result.captions], bool)
        shown.append((fits & named).any())
        false_alarms.append((~fits & named).sum())
    missed = ~np.array(proposed)
    return {
        "proposed_by_the_detector": 100 * np.mean(proposed),
        "shown": 100 * np.mean(shown),
        "photos_without_a_detection": int(missed.sum()),
        "shown_in_those": 100 * np.array(shown)[missed].mean(),
        "false_alarms_a_photo": np.mean(false_alarms),
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a folder of JPEGs that may be trained on")
    add("--model", default="cocg")
    add("--count", type=int, default=40, help="how many to label")
    add("--held-out", type=int, default=25, help="how many more to measure on")
    add("--output", type=Path, help="keep the photos and the new model here")
    add("--json", type=Path)
    args = parser.parse_args()
    sources, random = (
        sorted(args.photos.glob("*.jpg"))[: args.count + args.held_out],
        np.random.default_rng(0),
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.output or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        targets = [folder / f"{source.stem}.png" for source in sources]
        zones = [(t, add_zone(s, t, random)) for s, t in zip(sources, targets, strict=True)]
        with (folder / "labels.csv").open("w", newline="") as out:
            table = csv.writer(out)
            table.writerow(["file_name", "x", "y", "width", "height", "caption"])
            table.writerows(
                [path.name, *to_bbox(box), f"a {WORD}"] for path, box in zones[: args.count]
            )
        cost = densecap(
            "finetune", folder / "labels.csv", "--output", folder / "model", "--model", args.model
        )
        results = measure(DenseCaptioner.load(folder / "model"), dict(zones[args.count :]))
    report(cost | results, args.json)
