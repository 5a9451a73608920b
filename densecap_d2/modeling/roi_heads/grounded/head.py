"""The ROI head that predicts each box's class name before it scores and captions the box."""

import copy
from functools import cached_property
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Boxes, Instances
from detectron2.structures.boxes import matched_pairwise_iou
from torch import Tensor
from torch.nn import functional as F

from ....errors import DenseCapError
from ...decoders import RegionCodes
from ...decoders.grounded.decoder import GroundedDecoder
from ...decoders.grounded.namer import GroundedNamer
from ...decoders.grounded.relations import layout
from ...extras import Extras
from ..encoder import Features
from ..head import DenseCapROIHeads, Encoded
from ..scorer import REGION
from .scorer import NamedScorer, gather_cues, quality, rival_logits


@ROI_HEADS_REGISTRY.register()
class GroundedROIHeads(DenseCapROIHeads):
    """Predicts a class name and a score for each region and context object, before captioning.

        box --encoder--> SigLIP's and the detector's embeddings --namer--> name --scorer--> score

    A score is the probability that both the box and the name are right. The decoder uses the
    objects' scores to decide which objects a caption may mention.
    """

    decoder: GroundedDecoder
    scorer: Any

    @configurable
    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        width = self.decoder.detector.width
        self.scorer = NamedScorer(fc_dim=self.encoder.fc7.out_features, detector_width=width)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], vocabulary: Any = None
    ) -> dict:
        options = cfg.MODEL.DENSECAP
        parts = super().from_config(cfg, input_shape, vocabulary)
        if not (
            isinstance(parts["decoder"], GroundedDecoder)
            and options.DETECTOR.OPEN_VOCABULARY
            and options.HINT_FEATURES
            and parts["context"].uses_objects
        ):
            raise DenseCapError(
                "GroundedROIHeads needs GroundedDecoder, an open-vocabulary detector, hint "
                "features and a context of objects. Start from the config cocg_siglip."
            )
        return parts

    def encode(
        self,
        features: Features,
        image_sizes: list[tuple[int, int]],
        boxes: list[Boxes],
        objects: list[Boxes] | None,
    ) -> Encoded:
        """Encode the boxes as the base class does, and predict their names and scores.

        The result's `extras` gain the fields that `Extras` lists under `GroundedROIHeads`.
        """
        encoded = super().encode(features, image_sizes, boxes, objects)
        extras = self.name_and_score(encoded.without_context(), boxes, features)
        with torch.no_grad():
            seen = self.name_and_score(encoded.scene_regions, encoded.scene_boxes, features)

        counts = [b.tensor.shape[0] for b in encoded.scene_boxes]
        most = encoded.scene.codes.shape[1]

        def for_each_region(values: Tensor) -> Tensor:
            padded = torch.nn.utils.rnn.pad_sequence(list(values.split(counts)), batch_first=True)
            return padded[encoded.image_index]

        layouts = [
            F.pad(layout(own.tensor, scene.tensor), (0, 0, 0, most - count))
            for own, scene, count in zip(boxes, encoded.scene_boxes, counts, strict=True)
        ]
        extras = extras.adding(
            object_names=for_each_region(seen.name),
            object_scores=for_each_region(seen.score_logit.sigmoid()),
            object_hints=for_each_region(seen.hint),
            object_layouts=torch.cat(layouts),
        )
        return encoded._replace(extras=extras)

    def name_and_score(
        self, regions: RegionCodes, boxes: list[Boxes], features: Features
    ) -> Extras:
        """Predict a class name and a score for each of R regions.

        Args:
            regions: the encoded regions, concatenated over the batch.
            boxes: the same regions' boxes, for each image.
            features: the batch's feature dict, with the detector's outputs.

        Returns:
            The regions' extras with four more fields: SigLIP's `embedding` (R, C), the index of the
            `name` (R,), its `certainty` (R,) as `self.name` gives it, and `score_logit` (R,).
        """
        embeddings = self.decoder.siglip.embed_regions(regions.extras.pooled)
        regions = regions._replace(extras=regions.extras.adding(embedding=embeddings))
        names, certainty, cues = self.name(regions, boxes, features)
        logits = self.scorer(regions, cues, self.decoder.namer.score_bias[names])
        return regions.extras.adding(name=names, certainty=certainty, score_logit=logits)

    @torch.no_grad()
    def name(
        self, regions: RegionCodes, boxes: list[Boxes], features: Features
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Predict a class name for each of R regions.

        Args:
            regions: the encoded regions, with `extras.embedding`.
            boxes: the same regions' boxes, for each image.
            features: the batch's feature dict, with the detector's outputs.

        Returns:
            The names' indices (R,), the total probability (R,) of each name's group in
            DECODER.KINDS, and the scorer's input (R, CUES) from `gather_cues`.
        """
        namer = self.decoder.namer
        probabilities = namer.probabilities(regions, regions.extras.embedding)
        certainty, names = self.decoder.best_names(probabilities)
        queries = namer.queries[names].split([b.tensor.shape[0] for b in boxes])
        rivals = [
            rival_logits(b.tensor, queries[i], features, i, namer.options)
            for i, b in enumerate(boxes)
        ]
        return names, certainty, gather_cues(namer, regions, names, certainty, torch.cat(rivals))

    def score(self, encoded: Encoded) -> Tensor:
        return encoded.extras.score_logit.sigmoid() * encoded.areas**self.size_exponent

    def _losses(self, encoded: Encoded, proposals: list[Instances]) -> dict[str, Tensor]:
        losses = super()._losses(encoded, proposals)
        if weight := self.decoder.learning.KEEP_NAMES_WEIGHT:
            is_background = torch.cat([p.gt_classes != REGION for p in proposals])
            background = encoded.without_context().select(is_background)
            losses["loss_keep_names"] = weight * self._name_drift(background)
        return losses

    def _name_drift(self, regions: RegionCodes) -> Tensor:
        """Return the mean KL divergence between the name distributions of `_first_namer` and now.

        Names that fine-tuning added are excluded, so that they are free to displace the others.
        """
        known = [name for name in range(len(self.decoder.names)) if name not in self.decoder.taught]
        with torch.no_grad():
            before = self._first_namer(regions, regions.extras.embedding)[:, known].float()
        now = self.decoder.namer(regions, regions.extras.embedding)[:, known].float()
        drift = F.kl_div(now.log_softmax(dim=1), before.softmax(dim=1), reduction="sum")
        return drift / max(len(now), 1)

    @cached_property
    def _first_namer(self) -> GroundedNamer:
        """A frozen copy of the namer, made on first use. It is not a submodule, so is not saved."""
        return copy.deepcopy(self.decoder.namer).requires_grad_(False).eval()

    def detection_loss(self, encoded: Encoded, proposals: list[Instances]) -> Tensor:
        """Return the scorer's binary cross-entropy, summed over the sampled proposals.

        The target rises with a proposal's IoU with its ground-truth box. It is 0 unless the
        predicted name equals the true caption's subject, or shares its group in DECODER.KINDS.
        """
        decoder, iou = self.decoder, []
        true_kinds: list[str] = []
        for p in proposals:
            has_truth = p.has("gt_boxes")
            none = p.proposal_boxes.tensor.new_zeros(len(p))
            iou.append(matched_pairwise_iou(p.proposal_boxes, p.gt_boxes) if has_truth else none)
            true_kinds += map(decoder.subject_of, p.gt_captions) if has_truth else [""] * len(p)
        kinds = decoder.kind_of_name[encoded.extras.name]
        right = kinds == kinds.new_tensor([decoder.names.ids.get(kind, -1) for kind in true_kinds])
        targets = quality(torch.cat(iou), decoder.learning.QUALITY_IOUS) * right
        return F.binary_cross_entropy_with_logits(
            encoded.extras.score_logit, targets, reduction="sum"
        )
