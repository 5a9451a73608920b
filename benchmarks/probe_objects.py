#!/usr/bin/env python
"""Test whether a model uses its context objects.

The model is scored on `val` under three probes: with each photo's own objects ("true"), with
another photo's ("shuffled"), and with no objects ("none").
"""

import json
import math
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import report

from densecap_d2 import DenseCaptioner
from densecap_d2.data.mapper import region_filter
from densecap_d2.data.objects.objects_file import NO_OBJECTS, objects_file, read_objects
from densecap_d2.data.prepare.index import Index, open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.files import score_files
from densecap_d2.evaluation.protocols import PROTOCOLS
from densecap_d2.evaluation.scoring import Score
from densecap_d2.inference.runner import Sample, encode
from densecap_d2.inference.sources import to_picture
from densecap_d2.io.files import write_json
from densecap_d2.modeling.decoders import BoxTargets
from densecap_d2.structures import Regions, prediction_dicts

PROBES = ("true", "shuffled", "none")
SUMMARY = "perplexity.json"  # This file is written last, so a folder that has it is complete.


def objects_for(index: Index, probe: str) -> Iterator[Regions]:
    """Yield each `val` photo's context objects under a probe. "shuffled" takes the next photo's."""
    images, objects = index.split("val"), read_objects(objects_file(index.source.root))
    for image, following in zip(images, [*images[1:], images[0]], strict=True):
        donor = following if probe == "shuffled" else image
        boxes, names = NO_OBJECTS if probe == "none" else objects.get(donor.id, NO_OBJECTS)
        yield Regions(boxes * ([image.width / donor.width, image.height / donor.height] * 2), names)


def caption_loss(captioner: DenseCaptioner, sample: Sample, phrases: list[str]) -> float:
    """Return the mean cross-entropy per token of the phrases, given their boxes in `sample`."""
    head = captioner.model.roi_heads
    boxes, encoded = encode(captioner.model, sample)
    no_box_loss = BoxTargets(boxes.tensor, weight=0, beta=1)
    losses = head.decoder.losses(head.with_context(encoded), phrases, no_box_loss)
    return losses["loss_caption"].item()


def predict(model: Path, index: Index, output: Path) -> None:
    """Write each probe's predictions, and the model's perplexity on the ground-truth phrases."""
    captioner, perplexity = DenseCaptioner.load(model), {}
    cfg = captioner.cfg
    paths = {image.id: path for image, path in index.with_pictures()}
    for probe in PROBES if captioner.model.uses_objects else PROBES[:1]:
        rows, losses = [], []
        for image, objects in zip(index.split("val"), objects_for(index, probe), strict=True):
            picture = to_picture(paths[image.id])
            found = captioner.describe(picture.bgr, objects=objects, keep_all=True)
            rows += prediction_dicts(
                image.id, image.file_name, found.boxes, found.scores, found.captions
            )
            boxes, phrases = region_filter(cfg)(index.regions(image), image.width, image.height)
            if phrases:
                sample = Sample(cfg, picture, boxes, objects)
                losses.append(caption_loss(captioner, sample, phrases))
        write_json(output / f"{probe}.json", rows)
        perplexity[probe] = math.exp(np.mean(losses))
    write_json(output / SUMMARY, perplexity)


def scores(index: Index, output: Path) -> dict[str, Score]:
    """Score each probe's predictions in `output`, and add "perplexity" to its metrics."""
    perplexity = json.loads((output / SUMMARY).read_text())
    files = [output / f"{probe}.json" for probe in perplexity]
    scored = dict(
        zip(perplexity, score_files(index, files, "val", PROTOCOLS["plain"]), strict=True)
    )
    for probe, score in scored.items():
        score.values["perplexity"] = perplexity[probe]
    return scored


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model file, or training's OUTPUT_DIR")
    parser.add_argument("data", type=Path, help="a dataset with an objects.json")
    parser.add_argument("--output", type=Path, required=True, help="keeps the predictions")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    index = open_index(find_source(args.data))
    if not (args.output / SUMMARY).exists():
        predict(args.model, index, args.output)
    scored = scores(index, args.output)
    keys = ("mAP", "mAP_interval", "detection_mAP", "perplexity")
    results: dict[str, Any] = {
        probe: score.minus(scored["true"]) | {key: score.values[key] for key in keys}
        for probe, score in scored.items()
    }
    report(results, args.json)
