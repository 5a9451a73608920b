#!/usr/bin/env python
"""Time `densecap-d2 score` on generated predictions, against pycocoevalcap on the same captions.

The time of `score` covers the whole command: reading, matching, METEOR, AP and the bootstrap. That
of pycocoevalcap covers only its tokeniser and METEOR, which it runs on each prediction that
overlaps a ground-truth region, as the published scorers do.
"""

import json
import os
import random
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from common import densecap, report
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from densecap_d2.evaluation.java import find_java
from densecap_d2.evaluation.matching import match, merge
from densecap_d2.evaluation.protocols import PROTOCOLS
from densecap_d2.structures import to_corners

REGIONS, PREDICTIONS = 50, 100
SLOTS = [
    ["a", "the", "two", "this"],
    ["red", "blue", "white", "black", "small", "tall", "wooden", "old", "green", "large"],
    ["man", "dog", "car", "tree", "window", "shirt", "plate", "sign", "train", "horse", "cloud"],
    ["", "", "on the table", "in the sky", "near a wall", "is standing", "with a hat", "of glass"],
]


def generate(folder: Path, count: int) -> list[tuple[str, list[str]]]:
    """Write a random dataset and random predictions into the folder.

    Returns:
        The caption and the reference phrases of each prediction that overlaps a ground-truth
        region.
    """
    rng, protocol = random.Random(0), PROTOCOLS["jivc"]

    def region() -> tuple[list[int], str]:
        box = [rng.randrange(300), rng.randrange(200), rng.randint(20, 190), rng.randint(20, 170)]
        return box, " ".join(map(rng.choice, SLOTS)).strip()

    described, predictions, cases = [], [], []
    for i in range(count):
        boxes, phrases = zip(*(region() for _ in range(REGIONS)), strict=True)
        keys = ("x", "y", "width", "height", "phrase")
        rows = [dict(zip(keys, [*b, p], strict=True)) for b, p in zip(boxes, phrases, strict=True)]
        described.append({"id": i, "regions": rows})
        found = [region() for _ in range(PREDICTIONS)]
        predictions += [
            {"image_id": i, "bbox": b, "score": rng.random(), "caption": c} for b, c in found
        ]

        true = to_corners(boxes)
        clusters = merge(true, protocol)
        means = np.array([true[cluster].mean(axis=0) for cluster in clusters])
        best = match(to_corners([box for box, _ in found]), means, protocol).cluster
        pairs = zip(found, best, strict=True)
        cases += [(c, [phrases[k] for k in clusters[j]]) for (_, c), j in pairs if j >= 0]
    files = {
        "region_descriptions": described,
        "image_data": [{"image_id": i, "width": 500, "height": 375} for i in range(count)],
        "splits": {"val": list(range(count))},
        "predictions": predictions,
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return cases


def time_wrappers(cases: list[tuple[str, list[str]]]) -> float:
    os.environ["PATH"] = os.pathsep.join([str(Path(find_java()).parent), os.environ["PATH"]])
    start = time.perf_counter()
    tokenize = PTBTokenizer().tokenize
    captions = tokenize({i: [{"caption": caption}] for i, (caption, _) in enumerate(cases)})
    references = tokenize({i: [{"caption": r} for r in refs] for i, (_, refs) in enumerate(cases)})
    Meteor().compute_score(references, captions)
    return round(time.perf_counter() - start, 1)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = generate(Path(folder), args.images)
        ours = densecap("score", folder, Path(folder, "predictions.json"), "--protocol", "jivc")
    print("Timing pycocoevalcap", file=sys.stderr)
    theirs = time_wrappers(cases)
    results = {"images": args.images, "score": ours, "wrappers_seconds": theirs}
    report(results | {"speedup": round(theirs / ours["seconds"], 2)}, args.json)
