"""The finder of the `general` model."""

from functools import partial

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...modeling.base import HeadInputs
from ...modeling.detectors import ObjectDetector
from ...modeling.roi_heads.scene import Sizes, area_fractions, encode_together
from ...modeling.roi_heads.scorer import Scorer, build_scorer
from ..lexicon import Lexicon
from ..networks.siglip import Siglip
from ..regions import Named
from .base import Finder, Findings, Found
from .namer import Namer


class SiglipFinder(Finder):
    """Scores boxes as the papers do, and has SigLIP name only those that will be captioned."""

    scorer: Scorer

    def __init__(self, cfg: CfgNode, shapes: dict[str, ShapeSpec], lexicon: Lexicon) -> None:
        options, siglip = cfg.MODEL.DENSECAP, Siglip.from_config(cfg)
        super().__init__(cfg, shapes, siglip)
        self.scorer = build_scorer(
            self.encoder.fc_dim, options.GRADED_SCORES, options.SOURCE_WEIGHTS
        )
        self.namer = Namer(cfg, lexicon, siglip)
        self.detector = ObjectDetector.from_config(cfg)

    def forward(
        self, inputs: HeadInputs, sizes: Sizes, boxes: list[Boxes], scene_boxes: list[Boxes]
    ) -> Findings:
        own, around = encode_together(partial(self._evidence, inputs.features), boxes, scene_boxes)
        scores = (
            self.scorer.score(own.codes.fc7) * area_fractions(boxes, sizes) ** self.size_exponent
        )
        regions = Found(Boxes.cat(boxes).tensor, own, scores, torch.ones_like(scores[:, None]))
        return Findings(regions, around.codes.code)

    def name(self, regions: Found) -> Named:
        embeddings = self.embeddings(regions)
        certainty, names = self.namer.choose(regions.evidence, embeddings)
        doubts = self.namer.doubts(regions.evidence, embeddings)
        return self._named(regions, embeddings, names, certainty)._replace(doubts=doubts)

    def losses(self, regions: Found, proposals: list[Instances]) -> dict[str, Tensor]:
        loss = self.scorer.loss(regions.evidence.codes.fc7, proposals) / max(len(regions.scores), 1)
        return {"loss_detection": self.detection_loss_weight * loss}
