#!/usr/bin/env python
"""The detailed model beside the default: what each shows, whether it reads signs, and its time.

docs/models.md explains each measure.
"""

import time
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import report
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from shown import Truth, read_truths, regions
from starter import words

from densecap_d2 import DenseCaptioner
from densecap_d2.everyday.describers.writer import Answer, Question
from densecap_d2.inference.result import Description
from densecap_d2.structures.names import FUNCTION_WORDS

SIGN_WORDS = "BAKERY DANGER EXIT FERRY HOTEL LIBRARY MUSEUM OPEN PHARMACY TICKETS".split()  # noqa: SIM905
SIGN_COLOURS = [("white", "black"), ("darkgreen", "white"), ("gold", "black"), ("navy", "white")]


def content_words(results: list[Description]) -> int:
    said = {word for result in results for caption in result.captions for word in words(caption)}
    return len(said - FUNCTION_WORDS)


def shown(captioner: DenseCaptioner, truths: list[Truth], output: Path | None) -> dict[str, float]:
    results = list(captioner.describe_all([truth.path for truth in truths], progress=True))
    for result in results if output else ():
        result.save(Path(output or "", f"{Path(result.file_name or '').stem}.png"))
    return regions(truths, results) | {"content_words": content_words(results)}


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


@torch.no_grad()
def speed(captioner: DenseCaptioner, truths: list[Truth]) -> dict[str, float]:
    """Time whole photos, and in turn `generate` alone on the same batches, for as many tokens."""
    writer = captioner.model.rewording.describer.writer
    answer_batch, batches, steps = writer._answer_batch, [], [0]

    def counted(questions: Sequence[Question], device: torch.device) -> list[Answer]:
        before, answers = steps[0], answer_batch(questions, device)
        batches.append((questions, steps[0] - before))
        return answers

    writer.network.register_forward_hook(lambda *_: steps.__setitem__(0, steps[0] + 1))
    writer._answer_batch = counted
    captioner.describe(truths[0].path, top_k=1)  # To load the networks.
    ours = bare = 0.0
    for truth in truths:
        batches.clear()
        start = time.perf_counter()
        captioner.describe(truth.path)
        middle = time.perf_counter()
        for questions, count in batches:
            inputs = writer.inputs(questions).to(writer.network.device, writer.network.dtype)
            writer.network.generate(**inputs, min_new_tokens=count, max_new_tokens=count).cpu()
        ours, bare = ours + middle - start, bare + time.perf_counter() - middle
    return {"seconds_a_photo": ours / len(truths), "over_bare": ours / bare}


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a dataset of COCO's photos")
    add("measures", nargs="+", choices=["shown", "signs", "speed"])
    add("--split", default="val")
    add("--count", type=int, default=60, help="how many photos to show or time")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE", help="config overrides")
    add("--output", type=Path, help="draw the detailed model's regions into this folder")
    add("--json", type=Path)
    args = parser.parse_args()
    truths, results = read_truths(args.photos, args.split), dict[str, Any]()
    detailed = DenseCaptioner.load("detailed", overrides=args.opts)
    if "shown" in args.measures:
        results["cocg"] = shown(DenseCaptioner.load("cocg"), truths[: args.count], None)
        results["detailed"] = shown(detailed, truths[: args.count], args.output)
    if "signs" in args.measures:
        results["signs"] = signs(detailed, truths)
    if "speed" in args.measures:
        results["speed"] = speed(detailed, truths[: args.count])
    report(results, args.json)
