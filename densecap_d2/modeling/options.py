"""The settings of one prediction, which default to the config's values."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from detectron2.config import CfgNode

from ..errors import DenseCapError

if TYPE_CHECKING:
    from .display import Repeats

MAX_BEAM_SIZE = 64
MAX_TOKENS = 1000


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
    # For a picture that is cut into tiles, `limit` may rise up to this, or without end if this is
    # negative. At 0 it stays as it is.
    tiled_limit: int = 0
    # The next three filters apply after NMS and before `limit`.
    # Whether to drop regions whose caption fails `CaptionDecoder.is_readable`.
    readable_only: bool = False
    # Regions whose caption has less confidence than this are dropped.
    caption_thresh: float = 0.0
    # If set, duplicate regions are dropped by these rules.
    distinct: "Repeats | None" = None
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
