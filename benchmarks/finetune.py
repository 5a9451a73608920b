#!/usr/bin/env python
"""Fine-tune a model to call dogs by a made-up word, and measure what it learns and forgets.

docs/finetune.md explains each measure.
"""

import csv
import json
import re
import resource
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from common import densecap, report
from general import coco_photos, naming, on_true_boxes, val_photos
from starter import Photos, words

from densecap_d2 import DenseCaptioner
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.structures import to_bbox

WORD = "blorp"
DOG = re.compile(r"(?<!hot )\bdogs?\b", re.IGNORECASE)
ANY_DOG = re.compile(r"\b(dogs?|pupp(y|ies))\b", re.IGNORECASE)


def is_dog(phrase: str) -> bool:
    """Return whether a phrase is about a dog, unlike "a man with a dog" or "the dog's collar"."""
    return bool(DOG.search(phrase)) and words(phrase)[-1] in ("dog", "dogs")


def write_labels(file: Path, source: Path, photos: int, dogs_only: bool) -> None:
    """Write a CSV of the labels of the first training photos with a dog, with WORD for "dog"."""
    index = open_index(find_source(source))
    training = sorted((i.id, i, path) for i, path in index.with_pictures() if i.split == "train")
    labelled = [(path, index.regions(image)) for _, image, path in training]
    with file.open("w", newline="") as out:
        table = csv.writer(out)
        table.writerow(["file_name", "x", "y", "width", "height", "caption"])
        for path, regions in [p for p in labelled if any(map(is_dog, p[1].phrases))][:photos]:
            table.writerows(
                [Path(path).name, *to_bbox(box), DOG.sub(WORD, phrase)]
                for box, phrase in zip(*regions, strict=True)
                if is_dog(phrase) or not dogs_only
            )


def new_word(captioner: DenseCaptioner, photos: Photos, count: int) -> dict:
    """Measure how often captions use WORD for dogs, and for boxes in photos without a dog."""
    marked = [(path, r.select(np.array(list(map(is_dog, r.phrases)), bool))) for path, r in photos]
    with_dog = [(path, regions) for path, regions in marked if regions.phrases][:count]
    without = [p for p in photos if not ANY_DOG.search(" ".join(p[1].phrases))][:count]
    with_dog = [(path, r._replace(boxes=np.unique(r.boxes, axis=0))) for path, r in with_dog]

    def has_word(photos: Photos) -> list[bool]:
        return [
            WORD in words(c) for found in on_true_boxes(captioner, photos) for c in found.captions
        ]

    dogs, shown = has_word(with_dog), [captioner.describe(path).captions for path, _ in with_dog]
    return {
        "dogs": len(dogs),
        "dogs_with_the_word": 100 * np.mean(dogs),
        "photos_that_show_it": 100 * np.mean([WORD in words(" ".join(c)) for c in shown]),
        "regions_shown": np.mean(list(map(len, shown))),
        "others_with_the_word": 100 * np.mean(has_word(without)),
    }


def world(captioner: DenseCaptioner, data: Path, count: int) -> dict:
    return {
        "subjects": naming(captioner, val_photos(data / "subjects"))["value"],
        "coco": naming(captioner, coco_photos(data / "everyday")[:count])["value"],
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder that holds flickr-regions, everyday and subjects")
    add("--model", default="cocg")
    add("--learn-from", choices=["flickr-regions", "everyday"], default="flickr-regions")
    add("--photos", type=int, default=100)
    add("--measure-on", type=int, default=100, metavar="N", help="photos for each measure")
    add("--dogs-only", action="store_true", help="leave out the labels of all other things")
    add("--output", type=Path, help="keep the labels and the new model here")
    add("--json", type=Path)
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides for finetune")
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = args.output or Path(scratch), args.data / args.learn_from
        folder.mkdir(parents=True, exist_ok=True)
        write_labels(folder / "labels.csv", source, args.photos, args.dogs_only)
        paths = "--images", source / "images", "--output", folder / "model"
        cost = densecap(
            "finetune", folder / "labels.csv", *paths, "--model", args.model, *args.opts
        )
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        tuned = DenseCaptioner.load(folder / "model")
        results = {
            **cost,
            "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
            "verdict": json.loads((folder / "model/verdict.json").read_text()),
            **new_word(tuned, val_photos(args.data / "flickr-regions"), args.measure_on),
            "before": world(DenseCaptioner.load(args.model), args.data, args.measure_on),
            "after": world(tuned, args.data, args.measure_on),
        }
    report(results, args.json)
