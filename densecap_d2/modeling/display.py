"""Decides which of a model's predictions a user is shown.

`Display` turns the config and a caller's wishes into `Options`, and `select_regions` applies them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances, pairwise_ioa, pairwise_iou
from torch import Tensor

from ..errors import DenseCapError
from .options import Options


class CaptionReader(Protocol):
    """What the filters need to know about captions. `CaptionDecoder` explains the methods."""

    def is_readable(self, caption: str) -> bool: ...

    def subject_of(self, caption: str) -> str: ...

    def likeness(self, subjects: Sequence[str]) -> Tensor: ...


@dataclass(frozen=True)
class Repeats:
    """The rules by which a region counts as a duplicate of a higher-scoring one.

    Each field is explained under the key of the same name in TEST.SHOWN.
    """

    same_place: float
    nested: float
    nested_score: float
    most_of_a_kind: int
    unique_captions: bool
    alike: float = 1.0
    alike_place: float = 1.0
    one_of_a_kind: Sequence[str] = ()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Repeats":
        return cls(**{field.name: cfg.TEST.SHOWN[field.name.upper()] for field in fields(cls)})

    def of_nested(self, boxes: Boxes, scores: Tensor) -> Tensor:
        """Find the pairs of regions that are duplicates if their captions have the same subject.

        Args:
            boxes: the R boxes of one image.
            scores: (R,), the boxes' scores.

        Returns:
            A mask (R, R). Entry [i, j] is True if more than the fraction `nested` of either box
            lies inside the other, and score i is at most `nested_score` times score j.
        """
        return self._are_nested(boxes) & (scores[:, None] <= self.nested_score * scores)

    def of_one_place(self, boxes: Boxes, subjects: list[str], reader: CaptionReader) -> Tensor:
        """Return a mask (R, R) of the pairs of regions that show one thing, whatever the scores."""
        iou = pairwise_iou(boxes, boxes)
        if self.alike >= 1:
            return iou > self.same_place
        are_alike = reader.likeness(subjects).to(iou.device) > self.alike
        return (iou > self.same_place) | (
            are_alike & self._are_nested(boxes) & (iou > self.alike_place)
        )

    def of_wholes(self, boxes: Boxes, scores: Tensor) -> Tensor:
        """Find the regions that are better shown in place of a higher-scoring piece of them.

        Returns:
            A mask (R, R). Entry [i, j] is True if box j is a piece of box i, such as a spoon's
            bowl, and score i is more than `nested_score` times score j.
        """
        is_larger = self.same_place * boxes.area()[:, None] > boxes.area()
        return self._are_nested(boxes) & is_larger & (scores[:, None] > self.nested_score * scores)

    def most_of(self, subject: str) -> int:
        """Return how many regions with this subject may be shown."""
        return 1 if subject in self.one_of_a_kind else self.most_of_a_kind

    def _are_nested(self, boxes: Boxes) -> Tensor:
        inside = pairwise_ioa(boxes, boxes)
        return inside.maximum(inside.T) > self.nested


@dataclass(frozen=True)
class Display:
    """The rules of TEST.SHOWN, by which `predict` and `DenseCaptioner` pick regions to show."""

    limit: int
    score_thresh: float
    repeats: Repeats | None
    search_thresh: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Display":
        shown = cfg.TEST.SHOWN
        repeats = Repeats.from_config(cfg) if shown.DISTINCT else None
        return cls(shown.REGIONS, shown.SCORE_THRESH, repeats, shown.SEARCH_THRESH)

    def options(
        self,
        evaluated: Options,
        top_k: int | None = None,
        score_thresh: float | None = None,
        caption_thresh: float | None = None,
        keep_all: bool = False,
        nms_thresh: float | None = None,
        beam_size: int | None = None,
        features: bool = False,
    ) -> Options:
        """Return the options that give the regions which a caller asks to see.

        `evaluated` are the options of evaluation. The other arguments are those of
        `DenseCaptioner.describe`. If the caller sets no limit, the stricter of those in `evaluated`
        and TEST.SHOWN apply.
        """
        if caption_thresh is not None and not 0 <= caption_thresh <= 1:
            raise DenseCapError(f"caption_thresh is {caption_thresh}. Give a value from 0 to 1.")
        if top_k is not None and top_k < 1:
            raise DenseCapError(f"top_k is {top_k}. Ask for 1 region or more.")
        keeps_repeats = keep_all or score_thresh is not None or nms_thresh is not None
        tiled_limit = None
        if top_k is None and score_thresh is None and not keep_all:
            tiled_limit = evaluated.limit
            top_k = min((n for n in (self.limit, evaluated.limit) if n >= 0), default=-1)
            score_thresh = max(self.score_thresh, evaluated.score_thresh)
        elif top_k is not None and score_thresh is None:
            score_thresh = -1.0
        given: dict[str, Any] = {
            "limit": top_k,
            "tiled_limit": tiled_limit,
            "score_thresh": score_thresh,
            "caption_thresh": caption_thresh,
            "nms_thresh": nms_thresh,
            "beam_size": beam_size,
        }
        return replace(
            evaluated,
            readable_only=not keep_all,
            distinct=None if keeps_repeats else self.repeats,
            with_features=features,
            **{name: value for name, value in given.items() if value is not None},
        )


def lengthened(options: Options, lengths: float) -> Options:
    """Return the options for a picture that is as long as `lengths` photos side by side.

    It may show that many times as many regions, unless the caller has asked for a number, and that
    many times as many of a kind. Two far-apart things may then also have the same caption.
    """
    if lengths == 1:
        return options
    limit, rules = options.limit, options.distinct
    if limit > 0 and options.tiled_limit:
        limit = round(limit * lengths)
        limit = min(limit, options.tiled_limit) if options.tiled_limit > 0 else limit
    if rules:
        most = round(rules.most_of_a_kind * lengths)
        rules = replace(rules, most_of_a_kind=most, unique_captions=False)
    return replace(options, limit=limit, distinct=rules)


def select_regions(regions: Instances, options: Options, reader: CaptionReader) -> Instances:
    """Apply the thresholds, the filters and the limit of `options` to one image's predictions.

    Args:
        regions: the predictions after NMS, sorted by `scores`, best first.
        options: the thresholds, filters and limit.
        reader: tells whether a caption is readable, and what its subject is.

    Returns:
        The remaining regions, in the same order.
    """
    confident = (regions.scores > options.score_thresh) & is_confident(regions, options)
    rows = confident.nonzero().squeeze(1).tolist()
    if options.readable_only:
        rows = [row for row in rows if reader.is_readable(regions.pred_captions[row])]
    if options.distinct:
        rows = _distinct(regions, rows, options.distinct, reader)
    rows = rows if options.limit < 0 else rows[: options.limit]
    return regions[torch.tensor(rows, dtype=torch.long, device=regions.scores.device)]


def is_confident(regions: Instances, options: Options) -> Tensor:
    """Tell which of the regions (R,) have a caption that is confident enough to be shown."""
    return regions.caption_scores >= options.caption_thresh


def _distinct(
    regions: Instances, rows: list[int], rules: Repeats, reader: CaptionReader
) -> list[int]:
    """Return the `rows`, which must be sorted best first, without their duplicates."""
    boxes, captions = regions.pred_boxes, regions.pred_captions
    nested = rules.of_nested(boxes, regions.scores).tolist()
    completes = rules.of_wholes(boxes, regions.scores).tolist()
    subjects = [reader.subject_of(caption) for caption in captions]
    same_place = rules.of_one_place(boxes, subjects, reader).tolist()
    kept: list[int] = []
    for row in rows:
        repeated = [
            better
            for better in kept
            if (rules.unique_captions and captions[row] == captions[better])
            or same_place[row][better]
            or (nested[row][better] and subjects[row] == subjects[better])
        ]
        same = [better for better in kept if subjects[better] == subjects[row]]
        if len(repeated) == 1 and repeated[0] in same and completes[row][repeated[0]]:
            kept.remove(repeated[0])
            kept.append(row)
        elif not repeated and len(same) < rules.most_of(subjects[row]):
            kept.append(row)
    return kept
