#!/usr/bin/env python
"""Measure whether every word of a phrase counts in a search. docs/search.md explains each measure.

DATA holds these datasets, in Visual Genome's layout:

captioned        COCO photos with all their boxes, and people's sentences in sentences.json
photos           more COCO photos with all their boxes
colours          boxes whose phrase is every colour that people gave the thing
flickr-regions   boxes with people's phrases

The photos are indexed on the first run. `colours` has no splits, and is used whole.
"""

import json
import random
import re
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import report
from shown import read_truths, searches
from starter import Photos, words
from tqdm import tqdm

from densecap_d2 import DenseCaptioner
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.everyday.lexicon import COLOURS
from densecap_d2.inference.search import make_query

PHRASES = [
    *("a man", "a photo of a man", "show me the man", "men", "Man."),
    *("a man with a hat", "a man without a hat", "a man riding a dragon", "asdf ghjk"),
    *("a blue motorcycle", "a child skiing"),
]
_SUBJECT = r"(?:an?|the) (?:\w+ )*?(?P<name>man|woman|boy|girl|child|person|dog)"
_COLOURED = re.compile(rf"(?:an? |the )?(?P<detail>{'|'.join(COLOURS)}) (?P<name>\w+)")
_DOING = re.compile(rf"{_SUBJECT} (?:is )?(?P<detail>(?!wearing|being)\w{{3,}}ing)\b.*")
_HAVING = re.compile(
    rf"{_SUBJECT} (?:is )?(?:with|in|wearing|holding|carrying) an? (?:\w+ )*(?P<detail>\w+)"
)


class Trial(NamedTuple):
    """A box, a phrase whose detail is true of it, and the same phrase with a false detail."""

    path: str
    box: np.ndarray
    plain: str  # The phrase without any detail.
    true: str
    false: str


def read_photos(folder: Path, split: str | None) -> Photos:
    index = open_index(find_source(folder))
    return [
        (path, index.regions(i)) for i, path in index.with_pictures() if split in (None, i.split)
    ]


def colour_trials(captioner: DenseCaptioner, photos: Photos) -> Iterator[Trial]:
    """Pair a colour that people gave each box with one that they did not.

    The boxes have no names, so each takes the subject of the model's own caption.
    """
    rng = random.Random(0)
    for path, (boxes, phrases) in tqdm(photos, "Naming boxes"):
        captions = captioner.describe(path, boxes=boxes).captions
        for box, phrase, caption in zip(boxes, phrases, captions, strict=True):
            name = captioner.model.retriever.lexicon.subject_of(caption)
            true = [colour for colour in words(phrase) if colour in COLOURS]
            false = rng.choice([colour for colour in COLOURS if colour not in true])
            if true and name:
                yield Trial(path, box, f"a {name}", f"a {true[0]} {name}", f"a {false} {name}")


def phrase_trials(photos: Photos, pattern: re.Pattern, wording: str) -> Iterator[Trial]:
    """Pair the detail of each phrase that fits `pattern` with one from another photo.

    The false detail was said of a thing with the same name, and no phrase of this photo has a word
    that begins as it does. It may still be true, since people do not mention everything.
    """
    rng, found = random.Random(0), {}
    for path, (boxes, phrases) in photos:
        for box, phrase in zip(boxes, phrases, strict=True):
            if match := pattern.fullmatch(" ".join(words(phrase))):
                found[path, match["name"], match["detail"]] = box
    stems = {path: {w[:4] for p in regions.phrases for w in words(p)} for path, regions in photos}
    for (path, name, true), box in found.items():
        if others := [d for _, n, d in found if n == name and d[:4] not in stems[path]]:
            pair = (wording.format(name=name, detail=d) for d in (true, rng.choice(others)))
            yield Trial(path, box, f"a {name}", *pair)


def flickr_trials(photos: Photos) -> dict[str, list[Trial]]:
    return {
        "flickr_colours": list(phrase_trials(photos, _COLOURED, "a {detail} {name}")),
        "flickr_actions": list(phrase_trials(photos, _DOING, "a {name} {detail}")),
        "flickr_things": list(phrase_trials(photos, _HAVING, "a {name} with a {detail}")),
    }


def score_at(captioner: DenseCaptioner, trial: Trial, phrase: str) -> float:
    """Return the best score of the regions on the trial's box, at IoU 0.5."""
    query = make_query(captioner.model, captioner.cfg, phrase, 100, -np.inf, nms_thresh=1)
    hits = captioner.library.search(trial.path, query)
    overlaps = pairwise_iou(np.array([hit.box for hit in hits]), trial.box[None], 0)[:, 0]
    return max((h.score for h, iou in zip(hits, overlaps, strict=True) if iou >= 0.5), default=0)


def details(trials: list[Trial], score: Callable[[Trial, str], float], least: float) -> dict:
    """Compare true with false details, on the boxes that a search for the plain name finds."""
    found = [trial for trial in trials if score(trial, trial.plain) >= least]
    true, false = np.array([[score(t, t.true), score(t, t.false)] for t in found]).T
    return {
        "boxes": len(found),
        "true_above_false": 100 * np.mean(true > false),
        "true_is_hit": 100 * np.mean(true >= least),
        "false_is_hit": 100 * np.mean(false >= least),
    }


def photo_first(captioner: DenseCaptioner, paths: list[str], sentences: dict, which: int) -> float:
    """Return the percentage of photos that hold the best hit for one of their own sentences."""
    bests = (captioner.search(paths, sentences[Path(p).stem][which], top_k=1) for p in paths)
    pairs = zip(paths, bests, strict=True)
    return 100 * np.mean([[hit.file_name for hit in best] == [path] for path, best in pairs])


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--split", default="val")
    parser.add_argument(
        "--model", help="cocg, general, or a model trained from one (default: cocg)"
    )
    measures = ["phrases", "sentences", "names", "colours", "flickr"]
    parser.add_argument("--only", nargs="+", choices=measures, default=measures)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    captioner, figures, trials = DenseCaptioner.load(args.model), dict[str, object](), {}
    paths = [path for path, _ in read_photos(args.data / "captioned", args.split)]
    if "phrases" in args.only:
        figures["hits"] = {p: len(captioner.search(paths, p, top_k=10_000)) for p in PHRASES}
    if "sentences" in args.only:
        sentences = json.loads((args.data / "captioned/sentences.json").read_text())
        each = [photo_first(captioner, paths, sentences, which) for which in range(5)]
        figures["photo_first"] = {"first_sentence": each[0], "all_five": np.mean(each)}
    if "names" in args.only:
        for name in ("captioned", "photos"):
            figures[f"names_in_{name}"] = searches(
                captioner, read_truths(args.data / name, args.split)
            )
    if "colours" in args.only:
        trials["colours"] = list(colour_trials(captioner, read_photos(args.data / "colours", None)))
    if "flickr" in args.only:
        trials |= flickr_trials(read_photos(args.data / "flickr-regions", args.split))
    least = captioner.cfg.TEST.SHOWN.SEARCH_THRESH
    for name, some in trials.items():
        figures[name] = details(some, partial(score_at, captioner), least)
    report(figures, args.json)
