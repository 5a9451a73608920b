"""Filters an image's predictions for display."""

from collections import Counter

import torch
from detectron2.structures import Instances, pairwise_iou

from ..decoders import CaptionDecoder
from ..options import Options, Repeats


def select_for_display(decoder: CaptionDecoder, options: Options, regions: Instances) -> Instances:
    """Drop each region whose caption is doubtful or unreadable, or repeats a better region's.

    Args:
        decoder: tells whether a caption is readable, and what its subject is.
        options: `caption_thresh`, `readable_only` and `distinct` control the three filters.
        regions: one image's predictions, sorted by `scores`, best first.

    Returns:
        The remaining regions, in the same order.
    """
    confident = regions.caption_scores.ge(options.caption_thresh).tolist()
    rows = [
        row
        for row, caption in enumerate(regions.pred_captions)
        if confident[row] and (not options.readable_only or decoder.is_readable(caption))
    ]
    if options.distinct:
        rows = _distinct(decoder, options.distinct, regions, rows)
    return regions[torch.tensor(rows, dtype=torch.long, device=regions.scores.device)]


def _distinct(
    decoder: CaptionDecoder, rules: Repeats, regions: Instances, rows: list[int]
) -> list[int]:
    """Return the `rows` that duplicate no higher-scoring region. They must be sorted best first."""
    boxes, captions = regions.pred_boxes, regions.pred_captions
    nested = rules.of_nested(boxes, regions.scores).tolist()
    same_place = (pairwise_iou(boxes, boxes) > rules.same_place).tolist()
    subjects = {row: decoder.subject_of(captions[row]) for row in rows}
    kept: list[int] = []
    kinds = Counter[str]()
    for row in rows:
        repeats = any(
            (rules.unique_captions and captions[row] == captions[better])
            or same_place[row][better]
            or (nested[row][better] and subjects[row] == subjects[better])
            for better in kept
        )
        if not repeats and kinds[subjects[row]] < rules.most_of_a_kind:
            kept.append(row)
            kinds[subjects[row]] += 1
    return kept
