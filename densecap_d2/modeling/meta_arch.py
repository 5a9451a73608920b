"""The papers' meta-architecture: a Faster R-CNN whose ROI head also receives context objects."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..checkpoint.model_file import State
from ..checkpoint.warm_start import adopt_decoder
from ..errors import registered
from ..settings.migration import to_papers_key
from ..settings.usage import note_idle
from ..structures import Corpus
from .base import CaptioningRCNN, HeadInputs
from .decoders.base import RegionCodes, decoder_class
from .detectors import ObjectDetector
from .options import Options
from .roi_heads.context import build_context
from .roi_heads.head import DenseCapROIHeads, Encoded
from .roi_heads.scene import Sizes


class DenseCapRCNN(CaptioningRCNN):
    """Every model of both papers. All that follows the RPN is in its `DenseCapROIHeads`."""

    roi_heads: DenseCapROIHeads

    options = property(lambda self: self.roi_heads.options)
    box2box_transform = property(lambda self: self.roi_heads.box2box_transform)
    encoder = property(lambda self: self.roi_heads.encoder)
    scorer = property(lambda self: self.roi_heads.scorer)
    context = property(lambda self: self.roi_heads.context)
    uses_objects = property(lambda self: self.roi_heads.uses_objects)
    decoder = retriever = property(lambda self: self.roi_heads.decoder)
    decoding_modules = property(lambda self: [self.context, self.decoder])
    searchable_type = RegionCodes

    @classmethod
    def build_head(cls, cfg: CfgNode, shapes: dict, vocabulary: Any) -> dict:
        kind = registered("MODEL.ROI_HEADS.NAME", cfg.MODEL.ROI_HEADS.NAME, ROI_HEADS_REGISTRY)
        head, detector = kind(cfg, shapes, vocabulary=vocabulary), ObjectDetector.from_config(cfg)
        if not (head.uses_objects or detector.proposals):
            note_idle(cfg, "MODEL.DENSECAP.DETECTOR.*", "on this model, which reads no objects")
        return {"roi_heads": head, "detector": detector}

    @classmethod
    def learn_vocabulary(cls, cfg: CfgNode, corpus: Corpus) -> Any:
        return decoder_class(cfg).learn_vocabulary(cfg, corpus)

    @classmethod
    def reads_objects(cls, cfg: CfgNode) -> bool:
        return build_context(cfg).uses_objects or decoder_class(cfg).reads_objects

    def head_losses(self, inputs: HeadInputs, targets: list[Instances]) -> dict[str, Tensor]:
        images, features, proposals, objects, *_ = inputs
        return self.roi_heads(images, features, proposals, targets, objects=objects)[1]

    def predict(
        self, inputs: HeadInputs, given: list[Instances] | None, options: Options | None
    ) -> list[Instances]:
        images, features, proposals, objects, *_ = inputs
        if given is not None:
            return self.roi_heads.forward_with_given_boxes(features, given, objects, options)
        return self.roi_heads(images, features, proposals, objects=objects, options=options)[0]

    def encode(self, inputs: HeadInputs, sizes: Sizes, boxes: list[Boxes]) -> Encoded:
        return self.roi_heads.encode(inputs.features, sizes, boxes, inputs.objects)

    def score(self, encoded: Encoded) -> Tensor:
        return self.roi_heads.score(encoded)

    def with_context(self, encoded: Encoded, rows: Tensor | slice = slice(None)) -> RegionCodes:
        return self.roi_heads.with_context(encoded, rows)

    def searchable(self, encoded: Encoded, rows: Tensor) -> RegionCodes:
        return self.decoder.searchable(self.with_context(encoded, rows))

    def adopt(self, old: State) -> State:
        old = {to_papers_key(key): value for key, value in old.items()}
        return adopt_decoder(self, "roi_heads.decoder", old)
