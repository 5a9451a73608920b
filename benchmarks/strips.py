#!/usr/bin/env python
"""Measure how many of the things that a model finds in photos it still finds in strips of them.

The photos are those of shown.py. A strip is given a `top_k` of 12 for each of its photos.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from common import report
from PIL import Image
from shown import Lexicon, Truth, read_truths

from densecap_d2 import DenseCaptioner
from densecap_d2.evaluation.matching import pairwise_iou

BREADTH = 480  # Pixels.
TOP_K = 12


def join(truths: list[Truth], tall: bool) -> tuple[Image.Image, Truth]:
    """Join photos side by side, or from the top down, and move their boxes with them."""
    parts, boxes, offset, axis = [], [], np.zeros(2), int(tall)
    for truth in truths:
        photo = Image.open(truth.path).convert("RGB")
        scale = BREADTH / photo.size[1 - axis]
        parts.append(photo.resize((round(photo.width * scale), round(photo.height * scale))))
        boxes.append(truth.boxes * scale + np.tile(offset, 2))
        offset[axis] += parts[-1].size[axis]
    _, _, classes, is_large = zip(*truths, strict=True)
    strip = Image.fromarray(np.concatenate(list(map(np.asarray, parts)), axis=1 - axis))
    return strip, Truth("", *map(np.concatenate, (boxes, classes, is_large)))


def found(lexicon: Lexicon, truth: Truth, boxes: np.ndarray, captions: list[str]) -> list[bool]:
    """Tell which of the large things have a box at IoU 0.5 whose caption names them."""
    on_it = pairwise_iou(truth.boxes, boxes, 0) >= 0.5
    return [
        any(lexicon.fits(captions[row], truth.classes[thing]) for row in on_it[thing].nonzero()[0])
        for thing in np.flatnonzero(truth.is_large)
    ]


def measure(
    captioner: DenseCaptioner, truths: list[Truth], count: int, tall: bool
) -> dict[str, float]:
    """Return the percentages of things found alone, in strips of `count`, and in both."""
    lexicon, alone, joined = Lexicon({name for t in truths for name in t.classes}), [], []
    for start in range(0, len(truths) - count + 1, count):
        group = truths[start : start + count]
        for truth in group:
            result = captioner.describe(truth.path, top_k=TOP_K)
            alone += found(lexicon, truth, result.boxes, result.captions)
        strip, truth = join(group, tall)
        result = captioner.describe(strip, top_k=TOP_K * count)
        joined += found(lexicon, truth, result.boxes, result.captions)
    return {
        "things": len(alone),
        "alone": 100 * np.mean(alone),
        "joined": 100 * np.mean(joined),
        "still_found": 100 * np.mean(np.array(joined)[alone]),
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a dataset of COCO's photos")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model", help="(default: cocg)")
    parser.add_argument("--first", type=int, default=30, metavar="N", help="how many photos to use")
    parser.add_argument("--count", type=int, default=5, help="the photos in a strip")
    parser.add_argument("--tall", action="store_true", help="join them from the top down")
    parser.add_argument("--json", type=Path)
    parser.add_argument("opts", nargs="*", help="config keys and values")
    args = parser.parse_intermixed_args()
    captioner = DenseCaptioner.load(args.model, overrides=args.opts)
    truths = read_truths(args.photos, args.split)[: args.first]
    report(measure(captioner, truths, args.count, args.tall), args.json)
