"""Inference options, which default to the config's values and can be overridden for one call."""

import math
from dataclasses import dataclass, fields, replace

from detectron2.config import CfgNode
from detectron2.structures import Boxes, pairwise_ioa
from torch import Tensor

from ..errors import DenseCapError

MAX_BEAM_SIZE = 64
MAX_TOKENS = 1000


@dataclass(frozen=True)
class Repeats:
    """The rules by which a region counts as a duplicate of a higher-scoring one.

    Each field is explained under the key of the same name in TEST.SHOWN, in config.py.
    """

    same_place: float
    nested: float
    nested_score: float
    most_of_a_kind: int
    unique_captions: bool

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
        inside = pairwise_ioa(boxes, boxes)
        is_weaker = scores[:, None] <= self.nested_score * scores
        return (inside.maximum(inside.T) > self.nested) & is_weaker


@dataclass(frozen=True)
class Options:
    """The settings of one prediction."""

    max_tokens: int  # The most tokens in a caption, with the end token.
    beam_size: int  # 1 is greedy.
    move_empty: bool  # Whether a region with an empty caption gets its box offset.
    score_thresh: float  # Only regions that score above this are kept.
    nms_thresh: float  # NMS drops a region that overlaps a better one by more than this IoU.
    limit: int  # The most regions to return for each image, or negative for no limit.
    end_penalty: float = 0.0  # Subtracted from the end token's log-probability.
    # The next three filters apply after NMS and before `limit`.
    # Whether to drop regions whose caption fails `CaptionDecoder.is_readable`.
    readable_only: bool = False
    # Regions whose caption has less confidence than this are dropped.
    caption_thresh: float = 0.0
    # If set, duplicate regions are dropped by these rules.
    distinct: Repeats | None = None
    # Whether predictions get the field `region_features` (R, D), which holds the codes V.
    with_features: bool = False

    def __post_init__(self) -> None:
        for name, value, least, most in (
            ("The beam size", self.beam_size, 1, MAX_BEAM_SIZE),
            ("MODEL.DENSECAP.MAX_TOKENS", self.max_tokens, 1, MAX_TOKENS),
            ("The NMS threshold", self.nms_thresh, 0, 1),
        ):
            if not least <= value <= most:
                raise DenseCapError(f"{name} is {value}. Use a value from {least} to {most}.")
        if math.isnan(self.score_thresh):
            raise DenseCapError("The score threshold is nan. Give a number.")

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Options":
        return cls(
            max_tokens=cfg.MODEL.DENSECAP.MAX_TOKENS,
            beam_size=cfg.MODEL.DENSECAP.BEAM_SIZE,
            move_empty=cfg.MODEL.DENSECAP.MOVE_EMPTY,
            score_thresh=cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            nms_thresh=cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
            limit=cfg.TEST.DETECTIONS_PER_IMAGE,
            end_penalty=cfg.MODEL.DENSECAP.END_PENALTY,
        )


def shown_by_default(cfg: CfgNode, options: Options) -> Options:
    """Return a copy of `options` with the display limits and filters of TEST.SHOWN."""
    shown = cfg.TEST.SHOWN
    distinct = Repeats.from_config(cfg) if shown.DISTINCT else None
    limits = {"limit": shown.REGIONS, "score_thresh": shown.SCORE_THRESH}
    return replace(options, readable_only=True, distinct=distinct, **limits)
