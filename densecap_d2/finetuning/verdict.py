"""Before and after, on the held-out pictures: in figures, in plain words, and as a page."""

import textwrap
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..data.catalog import DatasetDict, regions_of
from ..data.pictures import read_picture
from ..evaluation.matching import pairwise_iou
from ..evaluation.protocols import PROTOCOLS
from ..evaluation.scoring import Predicted, Truth, score
from ..inference.captioner import DenseCaptioner
from ..structures import TOKENIZERS
from ..visualization.report import rows, write_page
from .pictures import describe

FORMAT = 1
ENOUGH = 20  # With fewer pictures, a bootstrap's interval is too narrow to be trusted.
_WORDS_LISTED = 5
_SAME_BOX = 0.99  # IoU. No person draws a box so like a model's.

_words = TOKENIZERS["unicode"]


class Said(NamedTuple):
    """What a model says of one picture."""

    every: Predicted  # As evaluation sees it.
    shown: Predicted  # As `predict` shows it.
    of_labelled: list[str]  # Its caption for each labelled box.


def ask(captioner: DenseCaptioner, images: list[DatasetDict], title: str) -> list[Said]:
    def answer(image: DatasetDict, **options: Any) -> Predicted:
        found = describe(captioner, image, **options)
        return Predicted(found.boxes, found.scores, found.captions)

    def labelled(image: DatasetDict) -> np.ndarray:
        boxes = regions_of(image).boxes
        return np.hstack([boxes[:, :2], np.maximum(boxes[:, :2], boxes[:, 2:])])

    return [
        Said(answer(i, keep_all=True), answer(i), list(answer(i, boxes=labelled(i)).captions))
        for i in tqdm(images, title, unit=" pictures")
    ]


def judge(
    images: list[DatasetDict], before: list[Said], after: list[Said], new_words: set[str]
) -> dict[str, Any]:
    """What verdict.json holds."""
    truths = [Truth(i["image_id"], i["width"], i["height"], regions_of(i)) for i in images]
    ids = [truth.image_id for truth in truths]
    old, new = (
        score(
            truths,
            {image_id: said.every for image_id, said in zip(ids, answers, strict=True)},
            PROTOCOLS["plain"],
            split="held out",
        )
        for answers in (before, after)
    )
    change = new.minus(old)
    labelled, said = Counter[str](), Counter[str]()
    for truth, answer in zip(truths, after, strict=True):
        for phrase, caption in zip(truth.regions.phrases, answer.of_labelled, strict=True):
            wanted = new_words.intersection(_words(phrase))
            labelled.update(wanted)
            said.update(wanted.intersection(_words(caption)))
    return {
        "format": FORMAT,
        "pictures": len(images),
        "regions": sum(len(truth.regions.phrases) for truth in truths),
        "regions_from_old_model": sum(map(_copied_boxes, truths, before)),
        "mAP_before": old.values["mAP"],
        "mAP_after": new.values["mAP"],
        "difference": change["difference"],
        "difference_interval": change["difference_interval"],
        "new_words": {
            word: {"regions": labelled[word], "said": said[word]}
            for word in sorted(new_words, key=lambda word: (-labelled[word], word))
        },
    }


def _copied_boxes(truth: Truth, said: Said) -> int:
    """How many of the labelled boxes are the model's own, as in a table from `predict --csv`."""
    overlaps = pairwise_iou(truth.regions.boxes, said.every.boxes, 0)
    return int((overlaps > _SAME_BOX).any(axis=1).sum())


def in_words(verdict: dict[str, Any]) -> str:
    count, (low, high) = verdict["pictures"], verdict["difference_interval"]
    pictures = f"{count} held-out picture" + "s" * (count != 1)
    is_fair = verdict["regions_from_old_model"] <= verdict["regions"] / 4
    if count < ENOUGH:
        outcome = (
            f"Too few to tell: {pictures} cannot show whether the new model is better. Look at "
            f"the page, or label more, so that {ENOUGH} are held out."
        )
    elif low > 0:
        outcome = f"Better: the new model beats the old one on the {pictures}."
    elif high < 0:
        outcome = f"Worse: the old model beats the new one on the {pictures}."
        outcome += " Keep the old one." * is_fair
    else:
        outcome = f"No clear change: on the {pictures}, the difference could be chance."
    figures = (
        "mAP, the match with your boxes and phrases from 0 to 100, went from {mAP_before:.1f} to "
        "{mAP_after:.1f}: {difference:+.1f}, 95% interval {0:+.1f} to {1:+.1f}."
    ).format(low, high, **verdict)
    lines = [outcome, figures]
    if not is_fair:
        lines.append(
            "That favours the old model: {regions_from_old_model} of the {regions} held-out boxes "
            "are its own predictions. Judge by the page, or draw boxes anew.".format(**verdict)
        )
    if new := verdict["new_words"]:
        uses = [
            f'"{word}" for {use["said"]} of the {use["regions"]} held-out boxes labelled with it'
            for word, use in list(new.items())[:_WORDS_LISTED]
            if use["regions"]
        ]
        says = f"It says {'; '.join(uses)}." if uses else "No held-out label has any."
        lines.append(f"It has {len(new)} new word{'s' * (len(new) > 1)}. {says}")
    return "\n".join(textwrap.fill(line, 96) for line in lines)


def write_comparison(
    path: Path, summary: str, images: list[DatasetDict], before: list[Said], after: list[Said]
) -> None:
    def column(said: Said) -> list[dict[str, Any]]:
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
