"""The options of one prediction, which a caller may set in place of the config's."""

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
    """The rules by which a region counts as a repeat of a better one.

    See TEST.SHOWN in config.py.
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
        """Mark (R, R) where the row's region repeats the column's, if the two have one subject."""
        inside = pairwise_ioa(boxes, boxes)
        is_weaker = scores[:, None] <= self.nested_score * scores
        return (inside.maximum(inside.T) > self.nested) & is_weaker


@dataclass(frozen=True)
class Options:
    """The settings of one prediction."""

    max_tokens: int  # The most tokens in a caption, with the end token.
    beam_size: int  # 1 is greedy.
    move_empty: bool  # Whether a region with an empty caption gets its box offset.
    score_thresh: float  # Regions count above this score,
    nms_thresh: float  # and if they overlap no better one by more than this IoU.
    limit: int  # Regions for each image; negative for all.
    end_penalty: float = 0.0  # Taken off the end token's log-probability.
    size_exponent: float = 0.0  # The power of a box's share of the picture, in the model's scores.
    # Leave out, after NMS and before the limit, regions whose caption is not readable.
    readable_only: bool = False
    # Likewise those whose caption has less confidence than this, and repeats by these rules.
    caption_thresh: float = 0.0
    distinct: Repeats | None = None
    # Add `region_features`, the codes V.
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
            size_exponent=cfg.MODEL.DENSECAP.SIZE_EXPONENT,
        )


def shown_by_default(cfg: CfgNode, options: Options) -> Options:
    """Return the options that keep only the regions worth showing, by TEST.SHOWN."""
    shown = cfg.TEST.SHOWN
    distinct = Repeats.from_config(cfg) if shown.DISTINCT else None
    limits = {"limit": shown.REGIONS, "score_thresh": shown.SCORE_THRESH}
    return replace(options, readable_only=True, distinct=distinct, **limits)
