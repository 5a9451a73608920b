#!/usr/bin/env python
"""Measure the quality of the regions and search hits that a model returns with its defaults.

Every object of COCO's classes in the photos must have a box, with the class name as its phrase.
docs/models.md explains each measure.
"""

import re
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import report
from starter import Photos, words

from densecap_d2 import DenseCaptioner
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.everyday.lexicon import COLOURS
from densecap_d2.inference.result import Description
from densecap_d2.structures import Names

# For each COCO class, the other words that always mean an object of that class.
SYNONYMS = {
    "airplane": "aircraft, jet, plane",
    "baseball bat": "bat",
    "baseball glove": "mitt",
    "bicycle": "bike",
    "bird": "duck, goose, gull, owl, parrot, pigeon, seagull, swan",
    "boat": "canoe, ferry, kayak, sailboat, ship",
    "cake": "cupcake",
    "car": "minivan, sedan, suv, taxi, van",
    "cat": "kitten",
    "cell phone": "phone",
    "chair": "armchair, stool",
    "couch": "sofa",
    "cow": "bull, calf, cattle",
    "cup": "mug",
    "dog": "puppy",
    "handbag": "purse",
    "horse": "pony",
    "motorcycle": "scooter",
    "oven": "stove",
    "person": "baby, batter, boy, catcher, chef, child, children, girl, guy, kid, lady, man, men, "
    "pedestrian, people, player, rider, skateboarder, skier, snowboarder, spectator, surfer, "
    "toddler, umpire, woman, women, worker",
    "refrigerator": "fridge",
    "sandwich": "burger, hamburger",
    "sheep": "lamb, ram",
    "skis": "ski",
    "sports ball": "ball",
    "suitcase": "luggage",
    "tennis racket": "racket",
    "tv": "monitor, television",
}
# For each COCO class, the words that may mean that class, but also objects that COCO does not
# label.
BROADER = {
    "backpack": "bag",
    "baseball glove": "glove",
    "cup": "glass",
    "dining table": "desk, table",
    "handbag": "bag",
    "laptop": "computer",
    "orange": "orange",
    "potted plant": "flower, plant",
    "stop sign": "sign",
    "suitcase": "bag",
    "traffic light": "light",
    "tv": "computer, screen",
    "wine glass": "glass",
}
LARGE = 0.01  # A fraction of the photo's area. Smaller objects do not count towards recall.
SEARCHED_CLASSES = 20
_PERSON = re.compile(r"(an?|the) (\w+ )?(man|woman|boy|girl|person|child|guy|lady)\b")
_DRESSED = re.compile(
    rf"({_PERSON.pattern}) (in|wearing) (\w+ ){{0,2}}({'|'.join(COLOURS)})( \w+){{1,2}}"
)


class Truth(NamedTuple):
    path: str
    boxes: np.ndarray
    classes: np.ndarray
    is_large: np.ndarray


class Lexicon:
    """Finds the COCO classes that a caption mentions, by their names, synonyms or plurals."""

    def __init__(self, classes: set[str]) -> None:
        forms = {name: name for name in classes - {"orange"}}  # "Orange" is mostly a colour.
        forms |= {word: name for name, more in SYNONYMS.items() for word in more.split(", ")}
        self.classes = {form + end: name for form, name in forms.items() for end in ("es", "s", "")}
        self.names = Names(self.classes)

    def mentioned(self, caption: str, first_words: int | None = None) -> set[str]:
        said = words(caption)[:first_words]
        return {self.classes[" ".join(said[place])] for place in self.names.mentions(said)}

    def fits(self, caption: str, name: str) -> bool:
        broader = {word + end for word in BROADER.get(name, "").split(", ") for end in ("", "s")}
        return name in self.mentioned(caption) or not broader.isdisjoint(words(caption))


def regions(truths: list[Truth], results: list[Description]) -> dict[str, float]:
    lexicon = Lexicon({name for truth in truths for name in truth.classes})
    best_iou, placed, invented = [], [], []
    for truth, result in zip(truths, results, strict=True):
        iou = pairwise_iou(result.boxes, truth.boxes, 0)
        for thing in np.flatnonzero(truth.is_large):
            named = [lexicon.fits(caption, truth.classes[thing]) for caption in result.captions]
            best_iou.append(iou[np.array(named, bool), thing].max(initial=0))
        for caption, overlaps in zip(result.captions, iou, strict=True):
            invented += [name not in truth.classes for name in lexicon.mentioned(caption)]
            if subjects := lexicon.mentioned(caption, first_words=3):
                placed.append(not subjects.isdisjoint(truth.classes[overlaps >= 0.5]))
    captions = [caption for result in results for caption in result.captions]
    return {
        "found": 100 * np.mean(np.array(best_iou) >= 0.5),
        "tight": 100 * np.mean(np.array(best_iou) >= 0.75),
        "placed": 100 * np.mean(placed),
        "invented": 100 * np.mean(invented),
        "others": 100 * (1 - len(placed) / len(captions)),
        "regions": len(captions) / len(results),
        "words": np.mean([len(caption.split()) for caption in captions]),
    }


def searches(captioner: DenseCaptioner, truths: list[Truth]) -> dict[str, float]:
    """Search all photos for each common class, and return the mean recall and precision in percent.

    Each hit in turn is matched to the unmatched box of that class with the highest IoU, if that is
    at least 0.5.
    """
    counts = Counter(name for truth in truths for name in truth.classes[truth.is_large])
    by_path, recall, precision = {truth.path: truth for truth in truths}, {}, []
    for name, count in counts.most_common(SEARCHED_CLASSES):
        hits = captioner.search(list(by_path), f"a {name}", top_k=10_000)
        free = {path: truth.classes == name for path, truth in by_path.items()}
        taken = []  # For each matched ground-truth box, whether it is large.
        for hit in hits:
            truth = by_path[hit.file_name or ""]
            iou = pairwise_iou(hit.boxes, truth.boxes, 0)[0] * free[truth.path]
            if iou.max(initial=0) >= 0.5:
                free[truth.path][iou.argmax()] = False
                taken.append(truth.is_large[iou.argmax()])
        recall[name] = 100 * sum(taken) / count
        precision += [100 * len(taken) / len(hits)] if hits else []
    return {
        "recall": np.mean(list(recall.values())),
        "precision": np.mean(precision),
        "people": recall["person"],
    }


def found_again(captioner: DenseCaptioner, results: list[Description]) -> float:
    """Return the percentage of regions that a search of their photo for their caption finds."""
    found = []
    for result in results:
        for box, caption in zip(result.boxes, result.captions, strict=True):
            hits = captioner.search(result.file_name or "", caption)
            found.append(any(pairwise_iou(h.boxes, box[None], 0).item() >= 0.5 for h in hits))
    return 100 * np.mean(found)


def among_people(captioner: DenseCaptioner, photos: Photos) -> dict[str, float]:
    """Measure how often the first hit for "a man in a red shirt" is that man, among other people.

    The baseline is the first hit for "a man" alone. Both queries run with the default score
    threshold, and without a threshold.
    """
    right = []
    for path, (boxes, phrases) in photos:
        texts = [" ".join(words(phrase)) for phrase in phrases]
        people = boxes[[bool(_PERSON.match(text)) for text in texts]]
        for box, text in zip(boxes, texts, strict=True):
            dressed = _DRESSED.fullmatch(text)
            if dressed and (pairwise_iou(people, box[None], 0) < 0.3).any():
                hits = (
                    captioner.search(path, query, top_k=1, score_thresh=least)
                    for query in (text, dressed[1])
                    for least in (None, -np.inf)
                )
                right.append(
                    [any(pairwise_iou(h.boxes, box[None], 0) >= 0.5 for h in each) for each in hits]
                )
    keys = "whole_phrase", "whole_phrase_any_score", "name_alone", "name_alone_any_score"
    return {"phrases": len(right), **dict(zip(keys, 100 * np.mean(right, axis=0), strict=True))}


def read_truths(folder: Path, split: str) -> list[Truth]:
    index, truths = open_index(find_source(folder)), []
    for image, path in index.with_pictures():
        if image.split == split:
            boxes, classes = index.regions(image)
            shares = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / (image.width * image.height)
            truths.append(Truth(path, boxes, np.array(classes), shares > LARGE))
    return truths


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a dataset of COCO's photos")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model", help="(default: cocg)")
    parser.add_argument(
        "--again", type=int, default=20, metavar="N", help="photos to search for their own captions"
    )
    parser.add_argument(
        "--flickr", type=Path, metavar="DIR", help="also search its val for people by their clothes"
    )
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    captioner, truths = DenseCaptioner.load(args.model), read_truths(args.photos, args.split)
    results = list(captioner.describe_all([truth.path for truth in truths], progress=True))
    figures: dict = regions(truths, results) | searches(captioner, truths)
    figures["found_again"] = found_again(captioner, results[: args.again])
    if args.flickr:
        from general import val_photos

        figures["among_people"] = among_people(captioner, val_photos(args.flickr))
    report(figures, args.json)
