#!/usr/bin/env python
"""Measure how well a model describes everyday photos. docs/models.md explains each measure."""

import logging
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from common import report
from nltk.stem import PorterStemmer
from starter import Photos, colours, words
from tabulate import tabulate

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.protocols import PROTOCOLS
from densecap_d2.evaluation.scoring import Predicted, Truth, score
from densecap_d2.inference.result import Description
from densecap_d2.io.jsonio import read_entries
from densecap_d2.structures import Regions, to_corners

CONSTANT = "a man in a white shirt"
MALE, FEMALE = {"man", "men", "boy", "boys", "guy"}, {"woman", "women", "girl", "girls", "lady"}
PEOPLE = MALE | FEMALE | {"person", "people", "child", "children", "kid", "baby", "player"}

stem = cache(PorterStemmer().stem)


def val_photos(folder: Path) -> Photos:
    index = open_index(find_source(folder))
    return [(path, index.regions(i)) for i, path in index.with_pictures() if i.split == "val"]


def coco_photos(folder: Path) -> Photos:
    """Read the `val` photos with only the boxes that come from COCO."""
    index = open_index(find_source(folder))
    paths = {i.id: path for i, path in index.with_pictures() if i.split == "val"}
    photos = []
    for _, image in read_entries(folder / "region_descriptions.json"):
        rows = [region for region in image["regions"] if region["source"] == "coco"]
        if rows and image["id"] in paths:
            boxes = to_corners([[r["x"], r["y"], r["width"], r["height"]] for r in rows])
            photos.append((paths[image["id"]], Regions(boxes, [r["phrase"] for r in rows])))
    return photos


def names(caption: str, name: str) -> bool:
    """Return whether the caption contains the class name, after stemming both.

    For the name "person", any word in PEOPLE counts.
    """
    if name == "person":
        return bool(PEOPLE & set(words(caption)))
    said, wanted = (" ".join(map(stem, words(text))) for text in (caption, name))
    return f" {wanted} " in f" {said} "


def scored(photos: Photos, found: list[Description], true_boxes: bool) -> list[dict[str, Any]]:
    """Return the metrics of the predictions, and of the same boxes all captioned as CONSTANT."""
    truths = [
        Truth(i, r.image.shape[1], r.image.shape[0], photos[i][1]) for i, r in enumerate(found)
    ]
    own: dict[Any, Predicted] = {
        i: Predicted(r.boxes, r.scores, r.captions) for i, r in enumerate(found)
    }
    constant = {i: p._replace(captions=[CONSTANT] * len(p.scores)) for i, p in own.items()}
    return [
        score(truths, predicted, PROTOCOLS["plain"], split="val", true_boxes=true_boxes).values
        for predicted in (own, constant)
    ]


def on_true_boxes(captioner: DenseCaptioner, photos: Photos) -> list[Description]:
    return [captioner.describe(path, boxes=regions.boxes) for path, regions in photos]


def meteor(captioner: DenseCaptioner, photos: Photos) -> dict:
    own, constant = scored(photos, on_true_boxes(captioner, photos), true_boxes=True)
    return {"value": 100 * own["mean_METEOR"], "constant": 100 * constant["mean_METEOR"]}


def mean_ap(captioner: DenseCaptioner, photos: Photos) -> dict:
    found = [captioner.describe(path, keep_all=True) for path, _ in photos]
    own, constant = scored(photos, found, true_boxes=False)
    more = {key: own[key] for key in ("mAP_interval", "detection_mAP")}
    return {"value": own["mAP"], "constant": constant["mAP"], **more}


def naming(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Measure how often the caption of a ground-truth box contains the box's class name.

    "by_confidence" has the same percentage for each quartile of caption confidence, lowest first.
    """
    found = on_true_boxes(captioner, photos)
    wanted = [name for _, regions in photos for name in regions.phrases]
    right = np.array(list(map(names, (c for r in found for c in r.captions), wanted)))
    by_confidence = right[np.concatenate([r.caption_scores for r in found]).argsort()]
    return {
        "value": 100 * right.mean(),
        "constant": 100 * np.mean([names(CONSTANT, name) for name in wanted]),
        "boxes": len(right),
        "by_confidence": [100 * part.mean() for part in np.array_split(by_confidence, 4)],
    }


def subject_shown(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Measure how often any caption that is shown names the photo's subject, its first phrase."""
    found = captioner.describe_all([path for path, _ in photos])
    right = [
        any(names(caption, regions.phrases[0]) for caption in result.captions)
        for (_, regions), result in zip(photos, found, strict=True)
    ]
    return {"value": 100 * np.mean(right)}


def search(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Search all the photos for each photo's subject, which is its first phrase.

    "value" is the percentage of searches whose first hit is that photo. "nothing_if_absent" is the
    percentage that find nothing once that photo is removed.
    """
    paths = [path for path, _ in photos]

    def first_hit(among: Sequence[str], name: str) -> str | None:
        try:
            return next(
                (hit.file_name for hit in captioner.search(among, f"a {name}", top_k=1)), None
            )
        except DenseCapError:  # The model knows none of the query's words.
            return None

    right = [first_hit(paths, r.phrases[0]) == path for path, r in photos]
    absent = [first_hit([p for p in paths if p != path], r.phrases[0]) for path, r in photos]
    return {
        "value": 100 * np.mean(right),
        "nothing_if_absent": 100 * absent.count(None) / len(absent),
    }


def gender(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Measure how often the ground-truth boxes of each gender are captioned as each gender."""

    def first(text: str) -> str | None:
        found = [word for word in words(text)[:4] if word in MALE | FEMALE]
        return ("male" if found[0] in MALE else "female") if found else None

    pairs = [
        (first(phrase), first(caption))
        for (_, regions), result in zip(photos, on_true_boxes(captioner, photos), strict=True)
        for phrase, caption in zip(regions.phrases, result.captions, strict=True)
    ]
    kinds = ("male", "female")
    return {
        f"{true} called {said}": 100 * np.mean([s == said for t, s in pairs if t == true])
        for true in kinds
        for said in kinds
    }


def shown(captioner: DenseCaptioner, photos: Photos) -> dict:
    """Count the regions and words that default settings return for photos with 8 or more labels."""
    busy = [path for path, regions in photos if len(regions.phrases) >= 8]
    found = [result.captions for result in captioner.describe_all(busy)]
    counts = np.array([len(captions) for captions in found])
    return {
        "photos": len(busy),
        "regions": counts.mean(),
        "with_6_to_12": 100 * np.mean((counts >= 6) & (counts <= 12)),
        "words": np.mean([len(caption.split()) for captions in found for caption in captions]),
    }


# Each measure has a title (empty to omit it from the printed table), a function that computes it, a
# function that reads its photos, and the folder of those photos.
MEASURES: dict[str, tuple[str, Callable, Callable[[Path], Photos], str]] = {
    "dense": ("METEOR on true boxes, dense", meteor, val_photos, "vg-regions/dense"),
    "sparse": ("METEOR on true boxes, sparse", meteor, val_photos, "vg-regions/sparse"),
    "map": ("mAP, dense", mean_ap, val_photos, "vg-regions/dense"),
    "coco": ("Names a COCO box's class, %", naming, coco_photos, "everyday"),
    "subjects": ("Names the subject, %", naming, val_photos, "subjects"),
    "subject_shown": ("A shown caption names it, %", subject_shown, val_photos, "subjects"),
    "search": ("The first hit is the subject's photo, %", search, val_photos, "subjects"),
    "shown": ("", shown, val_photos, "everyday"),
    "flickr": ("mAP, Flickr", mean_ap, val_photos, "flickr-regions"),
    "colours": ("", colours, val_photos, "flickr-regions"),
    "gender": ("", gender, val_photos, "flickr-regions"),
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the datasets")
    parser.add_argument("--model", help="(default: cocg)")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # Silence the warnings about unknown words in queries.
    captioner, results, rows = DenseCaptioner.load(args.model), {}, []
    for name in args.only:
        title, measure, read, folder = MEASURES[name]
        results[name] = result = measure(captioner, read(args.data / folder))
        rows += [[title, result["value"], result.get("constant")]] if title else []
    report(results, args.json)
    if rows:
        header = ["Measure", args.model or "cocg", f'"{CONSTANT}"']
        print(tabulate(rows, header, floatfmt=".1f"))
