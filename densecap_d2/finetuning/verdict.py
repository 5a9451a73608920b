"""Comparing the old and new models on the held-out pictures, as figures, text and an HTML page."""

import textwrap
from collections import Counter
from dataclasses import replace
from pathlib import Path
from sys import maxsize
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..data.catalog import DatasetDict, regions_of
from ..evaluation.protocols import PROTOCOLS
from ..evaluation.scoring import Predicted, Truth, score
from ..inference.box_faults import cover_something
from ..inference.captioner import DenseCaptioner
from ..io.pictures import read_picture
from ..structures import TOKENIZERS, RegionFilter, Regions
from ..structures.names import FUNCTION_WORDS
from ..visualization.report import rows, write_page
from .pictures import count_own_boxes, describe

FORMAT = 2
ENOUGH = 20  # With fewer pictures, a bootstrap's interval is too narrow to be trusted.
_WORDS_LISTED = 5
# If a larger share of the labelled boxes are copies of the old model's, the labels are assumed to
# be its corrected predictions.
_MOST_COPIED = 0.05

# The protocol "plain" leaves out phrases of over ten words, but the model learns from those too.
_ANY_LENGTH = replace(PROTOCOLS["plain"], ground_truth=lambda _: RegionFilter(max_words=maxsize))

_words = TOKENIZERS["unicode"]


class Predictions(NamedTuple):
    """Holds one model's predictions for one picture, in three forms."""

    every: Predicted  # All predictions, on which mAP is computed.
    shown: Predicted  # Only those that the `predict` command shows by default.
    of_labelled: Predicted  # Its caption for each labelled box, all with the same score.


def predict_held_out(
    captioner: DenseCaptioner, images: list[DatasetDict], title: str
) -> list[Predictions]:
    """Return the model's `Predictions` for each picture. `title` labels the progress bar."""

    def answer(image: DatasetDict, **options: Any) -> Predicted:
        found = describe(captioner, image, **options)
        return Predicted(found.boxes, found.scores, found.captions)

    def of_labelled(image: DatasetDict) -> Predicted:
        boxes, _, captions = answer(image, boxes=_usable_regions(image).boxes)
        return Predicted(boxes, np.ones(len(boxes)), captions)

    return [
        Predictions(answer(i, keep_all=True), answer(i), of_labelled(i))
        for i in tqdm(images, title, unit=" pictures")
    ]


def judge(
    images: list[DatasetDict],
    before: list[Predictions],
    after: list[Predictions],
    new_words: set[str],
) -> dict[str, Any]:
    """Compare the old and the new model on the held-out pictures.

    Labels that were made by correcting the old model's predictions contain its exact boxes, which
    favours it. If over 5% of the labelled boxes are such copies, both models are scored on the
    labelled boxes instead of their own, so that only the captions count.

    Args:
        images: the held-out pictures, with their labels.
        before, after: the results of `predict_held_out` for the old and the new model.
        new_words: the words that fine-tuning added to the vocabulary. Words of grammar, such as
            "they" and "if", are left out of the verdict.

    Returns:
        The content of verdict.json: both mAPs, their difference with its 95% interval, and how
        often the new model uses each new word where the label has it.
    """
    truths = [Truth(i["image_id"], i["width"], i["height"], _usable_regions(i)) for i in images]
    regions = sum(len(truth.regions.phrases) for truth in truths)
    from_old_model = sum(
        count_own_boxes(truth.regions.boxes, said.every.boxes)
        for truth, said in zip(truths, before, strict=True)
    )
    boxes_given = from_old_model > _MOST_COPIED * regions
    old, new = (
        score(
            truths,
            {
                truth.image_id: said.of_labelled if boxes_given else said.every
                for truth, said in zip(truths, answers, strict=True)
            },
            _ANY_LENGTH,
            split="held out",
        )
        for answers in (before, after)
    )
    change = new.minus(old)
    new_words = new_words - FUNCTION_WORDS
    labelled, said = Counter[str](), Counter[str]()
    for truth, answer in zip(truths, after, strict=True):
        for phrase, caption in zip(truth.regions.phrases, answer.of_labelled.captions, strict=True):
            wanted = new_words.intersection(_words(phrase))
            labelled.update(wanted)
            said.update(wanted.intersection(_words(caption)))
    return {
        "format": FORMAT,
        "pictures": len(images),
        "regions": regions,
        "regions_from_old_model": from_old_model,
        "boxes_given": boxes_given,
        "mAP_before": old.values["mAP"],
        "mAP_after": new.values["mAP"],
        "difference": change["difference"],
        "difference_interval": change["difference_interval"],
        "new_words": {
            word: {"regions": labelled[word], "said": said[word]}
            for word in sorted(new_words, key=lambda word: (-labelled[word], word))
        },
    }


def _usable_regions(image: DatasetDict) -> Regions:
    """Return the labelled regions, clipped to the picture, without those that are then empty."""
    size = image["width"], image["height"]
    boxes, phrases = regions_of(image)
    boxes = boxes.clip(0, size * 2)
    return Regions(boxes, phrases).select(cover_something(boxes, size))


def in_words(verdict: dict[str, Any]) -> str:
    """Explain the figures that `judge` gave in a few sentences."""
    count, (low, high) = verdict["pictures"], verdict["difference_interval"]
    pictures = f"{count} held-out picture" + "s" * (count != 1)
    if count < ENOUGH:
        outcome = (
            f"Too few to tell: {pictures} cannot show whether the new model is better. Look at "
            f"the page, or label more, so that {ENOUGH} are held out."
        )
    elif low > 0:
        outcome = f"Better: the new model beats the old one on the {pictures}."
    elif high < 0:
        outcome = f"Worse: the old model beats the new one on the {pictures}. Keep the old one."
    else:
        outcome = f"No clear change: on the {pictures}, the difference could be chance."
    figures = (
        "mAP, the match with your boxes and phrases from 0 to 100, went from {mAP_before:.1f} to "
        "{mAP_after:.1f}: {difference:+.1f}, 95% interval {0:+.1f} to {1:+.1f}."
    ).format(low, high, **verdict)
    lines = [outcome, figures]
    if verdict["boxes_given"]:
        lines.append(
            "Both models were given your boxes, and only their captions count, since "
            "{regions_from_old_model} of the {regions} held-out boxes are the old model's own "
            "predictions.".format(**verdict)
        )
    if new := verdict["new_words"]:
        uses = [
            f'"{word}" for {use["said"]} of the {use["regions"]} held-out boxes labelled with it'
            for word, use in list(new.items())[:_WORDS_LISTED]
            if use["regions"]
        ]
        says = f"It says {'; '.join(uses)}." if uses else "No held-out label has any."
        lines.append(f"The new model has {len(new)} new word{'s' * (len(new) > 1)}. {says}")
    return "\n".join(textwrap.fill(line, 96) for line in lines)


def write_comparison(
    path: Path,
    summary: str,
    images: list[DatasetDict],
    before: list[Predictions],
    after: list[Predictions],
) -> None:
    """Write a page that shows each held-out picture with its labels and both models' regions."""

    def column(said: Predictions) -> list[dict[str, Any]]:
        boxes, scores, captions = said.shown
        return rows(boxes, captions, score=scores.round(4).tolist())

    with write_page(path, "Before and after fine-tuning", summary) as page:
        for image, old, new in zip(images, before, after, strict=True):
            size = image["width"], image["height"]
            columns = {
                "Your labels": rows(*regions_of(image)),
                "Before": column(old),
                "After": column(new),
            }
            picture = read_picture(image["file_name"], size)
            page.add(Path(image["file_name"]).name, size, picture, columns)
