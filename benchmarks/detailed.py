#!/usr/bin/env python
"""What a model's captions say beyond names: actions, colours and signs. And the time that takes.

DATA holds `captioned`, which is COCO's photos with their boxes and a sentences.json, and `colours`,
whose boxes have as their phrase every colour that people gave them. docs/models.md has the method.
"""

import json
import math
import re
import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from common import report
from general import stem
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from shown import Truth, read_truths, regions
from starter import words

from densecap_d2 import DenseCaptioner
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.everyday.hues import MEASURED
from densecap_d2.inference.result import Description
from densecap_d2.structures.names import FUNCTION_WORDS

SIGN_WORDS = "BAKERY DANGER EXIT FERRY HOTEL LIBRARY MUSEUM OPEN PHARMACY TICKETS".split()  # noqa: SIM905
SIGN_COLOURS = [("white", "black"), ("darkgreen", "white"), ("gold", "black"), ("navy", "white")]
# Words in -ing that are no action. "wearing" is left out too, as it needs no look at the photo.
NO_VERBS = re.compile("(?:build|ceil|cloth|din|frost|liv|park|rail|topp|wear|wedd|k|r|str|th|w)ing")
SAME = {"laying": "lying", "men": "man", "people": "person", "silver": "gray", "women": "woman"}
VAGUE = {"front", "group", "image", "one", "photo", "picture", "three", "top", "two"}


def terms(*texts: str) -> set[str]:
    """Return the texts' content words. A verb in -ing stays whole, and all else is stemmed."""
    said = {SAME.get(word, word) for text in texts for word in words(text)} - FUNCTION_WORDS - VAGUE
    return {w if w.endswith("ing") and not NO_VERBS.fullmatch(w) else f"{stem(w)}-" for w in said}


def agreement(results: list[Description], sentences: list[list[str]]) -> dict[str, float]:
    """Compare each photo's captions with the words that two or more of its five sentences have."""
    hits: dict[str, list[bool]] = {
        key: [] for key in ("things", "actions", "region_actions", "actions_right")
    }
    for result, five in zip(results, sentences, strict=True):
        counts = Counter(term for sentence in five for term in terms(sentence))
        areas = (result.boxes[:, 2:] - result.boxes[:, :2]).prod(axis=1)
        parts = np.array(result.captions)[areas < 0.999 * math.prod(result.size or ())]
        said, of_parts = terms(*result.captions), terms(*parts)
        for term in (term for term, count in counts.items() if count > 1):
            hits["actions" if term.endswith("ing") else "things"].append(term in said)
            if term.endswith("ing"):
                hits["region_actions"].append(term in of_parts)
        hits["actions_right"] += [term in counts for term in said if term.endswith("ing")]
    return {key: 100 * np.mean(values or [False]) for key, values in hits.items()}


def told(
    captioner: DenseCaptioner, folder: Path, truths: list[Truth], output: Path | None
) -> dict[str, float]:
    results = list(captioner.describe_all([truth.path for truth in truths], progress=True))
    for result in results if output else ():
        result.save(Path(output or "", f"{Path(result.file_name or '').stem}.png"))
    sentences = json.loads((folder / "sentences.json").read_text())
    written = [sentences[Path(truth.path).stem] for truth in truths]
    return agreement(results, written) | regions(truths, results)


def colours(captioner: DenseCaptioner, folder: Path) -> dict[str, float]:
    """Caption the given boxes, and judge any colour that stands before a caption's subject."""
    index, names = open_index(find_source(folder)), captioner.model.describer.lexicon.names
    right, count = [], 0
    for image, path in index.with_pictures():
        boxes, phrases = index.regions(image)
        count += len(phrases)
        for caption, true in zip(
            captioner.describe(path, boxes=boxes).captions, phrases, strict=True
        ):
            said = words(caption)
            ours = {*said[: names.subject(said).start]} & {*MEASURED}
            right += [bool(terms(*ours) & terms(true))] * bool(ours)
    return {"given": 100 * len(right) / count, "right": 100 * np.mean(right)}


def with_sign(path: str, number: int) -> tuple[Image.Image, list[float]]:
    """Draw a board with one of the words into the photo, and return the board's box too."""
    photo = Image.open(path).convert("RGB")
    board, ink = SIGN_COLOURS[number % len(SIGN_COLOURS)]
    width = photo.width * 0.45
    left, top = np.random.default_rng(number).random(2) * (photo.width - width, photo.height / 2)
    box, pen = [left, top, left + width, top + width / 2.5], ImageDraw.Draw(photo)
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans:bold"), width / 8)
    pen.rectangle(box, board, outline=ink, width=3)
    pen.text((left + width / 2, top + width / 5), SIGN_WORDS[number], ink, font, anchor="mm")
    return photo, box


def signs(captioner: DenseCaptioner, truths: list[Truth]) -> dict[str, Any]:
    captions = {}
    for number, (word, truth) in enumerate(zip(SIGN_WORDS, truths, strict=False)):
        photo, box = with_sign(truth.path, number)
        captions[word] = captioner.describe(photo, boxes=[box]).captions[0]
    return {"read": sum(w.lower() in words(text) for w, text in captions.items()), **captions}


def speed(captioner: DenseCaptioner, truths: list[Truth]) -> dict[str, float]:
    """Time the model and the default one in turn, on each photo."""
    models = {"seconds": captioner, "cocg": DenseCaptioner.load()}
    seconds = dict.fromkeys(models, 0.0)
    for number, truth in enumerate([truths[0], *truths]):
        for name, model in models.items():
            start = time.perf_counter()
            model.describe(truth.path)
            if number:  # The first run loads the networks.
                seconds[name] += (time.perf_counter() - start) / len(truths)
    return {**seconds, "over_cocg": seconds["seconds"] / seconds["cocg"]}


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("measures", nargs="+", choices=["told", "colours", "signs", "speed"])
    add("--model", default="detailed")
    add("--split", default="val")
    add("--count", type=int, help="how many photos to use (default: all)")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE", help="config overrides")
    add("--output", type=Path, help="draw the regions of `told` into this folder")
    add("--json", type=Path)
    args = parser.parse_args()
    captioner = DenseCaptioner.load(args.model, overrides=args.opts)
    truths = read_truths(captioned := args.data / "captioned", args.split)[: args.count]
    measures = {
        "told": lambda: told(captioner, captioned, truths, args.output),
        "colours": lambda: colours(captioner, args.data / "colours"),
        "signs": lambda: signs(captioner, truths),
        "speed": lambda: speed(captioner, truths),
    }
    report({name: measures[name]() for name in args.measures}, args.json)
