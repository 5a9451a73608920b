#!/usr/bin/env python
"""Measure qualities that mAP misses: colour accuracy, caption variety, search and large photos."""

import logging
import math
import tempfile
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import numpy as np
from common import report
from PIL import Image, ImageChops

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.evaluation.protocols import PROTOCOLS
from densecap_d2.evaluation.scoring import Predicted, Truth, score
from densecap_d2.everyday.lexicon import COLOURS
from densecap_d2.inference.runner import Sample
from densecap_d2.inference.search import Query, best_hits, find_candidates
from densecap_d2.inference.sources import to_picture
from densecap_d2.structures import TOKENIZERS, Regions

Photos = list[tuple[str, Regions]]


def words(phrase: str) -> list[str]:
    return ["gray" if word == "grey" else word for word in TOKENIZERS["unicode"](phrase)]


def colours(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Measure how often a ground-truth box's caption has a colour, and how often that is right.

    A caption is judged by its first colour. A box counts only if its phrase has at most four words,
    exactly one of which is a colour.
    """
    pairs = []
    for path, (boxes, phrases) in photos:
        for phrase, caption in zip(
            phrases, captioner.describe(path, boxes=boxes).captions, strict=True
        ):
            true, named = ([w for w in words(text) if w in COLOURS] for text in (phrase, caption))
            if len(words(phrase)) <= 4 and len(true) == 1:
                pairs.append((true, named[:1]))
    right = [true == named for true, named in pairs if named]
    return {"boxes": len(pairs), "named": len(right) / len(pairs), "right": np.mean(right)}


def variety(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Count the distinct captions among each photo's ten best regions."""
    captions = [
        c for r in captioner.describe_all([p for p, _ in photos], top_k=10) for c in r.captions
    ]
    lengths = [len(caption.split()) for caption in captions]
    return {"captions": len(captions), "distinct": len(set(captions)), "words": np.mean(lengths)}


def grounding(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Measure how often the first search hit for a phrase has IoU >= 0.5 with its true box.

    The baseline, "top_scoring", always answers with the photo's highest-scoring region.
    """
    model, hits = captioner.model, []
    logging.disable(logging.WARNING)  # Silence the warnings about unknown words in queries.
    for path, (boxes, phrases) in photos:
        # Search as `DenseCaptioner.find` does, but run the backbone once for all of a photo's
        # phrases.
        sample = Sample(captioner.cfg, to_picture(path))
        candidates = find_candidates(model, sample, captioner.cfg.MODEL.DENSECAP.SEARCH)
        top = captioner.describe(path, top_k=1).boxes[0]
        for box, phrase in zip(boxes, phrases, strict=True):
            try:
                query = Query(model.retriever.read_query(phrase), 1, -math.inf, 1)
                found = best_hits(model, query, [(path, candidates)])[0].box
            except DenseCapError:
                found = [0] * 4
            hits.append(pairwise_iou(np.array([found, top], float), box[None], 0)[:, 0] >= 0.5)
    search, top_scoring = np.mean(hits, axis=0)
    return {"phrases": len(hits), "search": search, "top_scoring": top_scoring}


def large_photos(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Compare the mAP on 12-megapixel JPEG enlargements of the photos with that on the originals.

    The enlargements have added noise, which a resizer without antialiasing would keep.
    """
    truths: list[Truth] = []
    small: dict[Any, Predicted] = {}
    large: dict[Any, Predicted] = {}
    grain = Image.effect_noise((6000, 6000), 16).convert("RGB")
    for i, (path, regions) in enumerate(photos):
        photo = Image.open(path).convert("RGB")
        scale = (12e6 / photo.width / photo.height) ** 0.5
        enlarged = photo.resize((round(photo.width * scale), round(photo.height * scale)))
        with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
            ImageChops.add(enlarged, grain, offset=-128).save(file.name, quality=90)
            a, b = (captioner.describe(name, keep_all=True) for name in (path, file.name))
        truths.append(Truth(i, *photo.size, regions))
        small[i] = Predicted(a.boxes, a.scores, a.captions)
        large[i] = Predicted(b.boxes / scale, b.scores, b.captions)
    scores = [score(truths, p, PROTOCOLS["plain"], split="") for p in (large, small)]
    return {"large_mAP": scores[0].values["mAP"], **scores[0].minus(scores[1])}


MEASURES = {f.__name__: f for f in (colours, variety, grounding, large_photos)}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("measures", nargs="+", choices=MEASURES)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--split", default="val")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    index, captioner = open_index(find_source(args.data)), DenseCaptioner.load(args.model)
    photos = [(p, index.regions(i)) for i, p in index.with_pictures() if i.split == args.split]
    results = {name: MEASURES[name](captioner, photos) for name in args.measures}
    report({"split": args.split, **results}, args.json)
