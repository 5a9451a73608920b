"""Which of a picture's regions are worth showing to a person."""

from collections import Counter

import torch
from detectron2.structures import Instances, pairwise_ioa, pairwise_iou

from .decoders import CaptionDecoder
from .prediction import Options

_MOST_OF_A_KIND = 3
_NESTED = 0.6  # The share of a box that lies in another.
_SAME_PLACE = 0.4  # IoU.


def worth_showing(decoder: CaptionDecoder, options: Options, regions: Instances) -> Instances:
    """Of regions by falling score."""
    confident = regions.caption_scores.ge(options.caption_thresh).tolist()
    rows = [
        row
        for row, caption in enumerate(regions.pred_captions)
        if confident[row] and (not options.readable_only or decoder.is_readable(caption))
    ]
    if options.distinct:
        rows = _distinct(decoder, regions, rows)
    return regions[torch.tensor(rows, dtype=torch.long, device=regions.scores.device)]


def _distinct(decoder: CaptionDecoder, regions: Instances, rows: list[int]) -> list[int]:
    """Without those that repeat a better region's caption, its place, or its thing."""
    boxes, captions = regions.pred_boxes, regions.pred_captions
    inside = pairwise_ioa(boxes, boxes)
    nested = (inside.maximum(inside.T) > _NESTED).tolist()
    same_place = (pairwise_iou(boxes, boxes) > _SAME_PLACE).tolist()
    subjects = {row: decoder.subject_of(captions[row]) for row in rows}
    kept: list[int] = []
    kinds = Counter[str]()
    for row in rows:
        repeats = any(
            captions[row] == captions[better]
            or same_place[row][better]
            or (nested[row][better] and subjects[row] == subjects[better])
            for better in kept
        )
        if not repeats and kinds[subjects[row]] < _MOST_OF_A_KIND:
            kept.append(row)
            kinds[subjects[row]] += 1
    return kept
