"""The finder of the default model, which names each box before it scores it."""

import copy
from functools import cached_property

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn import functional as F

from ...checkpoint.model_file import State
from ...modeling.base import HeadInputs
from ...modeling.records import concatenate, select
from ...modeling.roi_heads.scene import (
    Sizes,
    area_fractions,
    by_image,
    encode_together,
    split_by_image,
)
from ...modeling.roi_heads.scorer import REGION, overlap_with_truth
from ..hues import colour_shares
from ..lexicon import Lexicon
from ..networks.owlvit import OwlNetwork
from ..networks.siglip import Siglip
from ..regions import Named, Objects
from .base import Finder, Findings, Found, Naming
from .detector import OwlViT
from .grounded_namer import GroundedNamer
from .pooling import Evidence, pool_detections
from .scorer import NamedScorer, gather_cues, quality, rival_logits
from .subject import SubjectNamer


class GroundedFinder(Finder):
    """Names each region and context object by both SigLIP and OWL-ViT, and then scores it.

        box --> SigLIP's and the detector's embeddings --namer--> name --scorer--> score

    A score is the probability that both the box and the name are right.
    """

    scorer: NamedScorer
    namer: GroundedNamer

    def __init__(self, cfg: CfgNode, shapes: dict[str, ShapeSpec], lexicon: Lexicon) -> None:
        siglip, network = Siglip.from_config(cfg), OwlNetwork.from_config(cfg)
        super().__init__(cfg, shapes, siglip)
        self.options = cfg.MODEL.DENSECAP.NAMING
        self.scorer = NamedScorer(fc_dim=self.encoder.fc_dim, detector_width=network.width)
        self.namer = GroundedNamer(cfg, lexicon, siglip, network)
        self.subject_namer = SubjectNamer(self.options, lexicon)
        self.detector = OwlViT.from_config(cfg, queries=self._queries)

    def forward(
        self, inputs: HeadInputs, sizes: Sizes, boxes: list[Boxes], scene_boxes: list[Boxes]
    ) -> Findings:
        own, around = encode_together(lambda b: self.evidence(inputs, b), boxes, scene_boxes)
        naming = self._name_and_score(own, boxes, inputs.detections)
        with torch.no_grad():
            seen = self._name_and_score(around, scene_boxes, inputs.detections)
        if self.options.NAME_SUBJECT and not self.training:
            naming, seen = self._with_subjects(boxes, naming, scene_boxes, seen, around)
        scores = naming.logits.sigmoid() * area_fractions(boxes, sizes) ** self.size_exponent
        # The detections are accurate, so a box that matches one well is moved less.
        free, fixed = self.options.ANCHOR_IOUS
        freedom = ((fixed - own.detected.overlap) / (fixed - free)).clamp(0, 1)
        hints = around.codes.code[:, :0] if around.codes.hint is None else around.codes.hint
        columns = Boxes.cat(scene_boxes).tensor, seen.names, seen.logits.sigmoid(), hints
        hues = None
        if not self.training:  # They restrain the captions that are written, and no loss.
            hues = torch.cat(list(map(colour_shares, inputs.pictures, (b.tensor for b in boxes))))
        return Findings(
            regions=Found(Boxes.cat(boxes).tensor, own, scores, freedom, naming, hues),
            scene_codes=around.codes.code,
            objects=Objects(*(by_image(values, scene_boxes) for values in columns)),
        )

    def name(self, regions: Found) -> Named:
        assert regions.naming is not None
        embeddings, names, certainty, _ = regions.naming
        areas = regions.evidence.appearance.sides.prod(dim=1)
        names = self.namer.with_roles(names, embeddings, areas)
        return self._named(regions, embeddings, names, certainty)

    def evidence(self, inputs: HeadInputs, boxes: list[Boxes]) -> Evidence:
        """Pool the backbone's maps and the detections over each image's boxes."""
        detected = [
            pool_detections(own, detections, self.options.LOGITS_PER_IOU)
            for own, detections in zip(boxes, inputs.detections, strict=True)
        ]
        return self._evidence(inputs.features, boxes)._replace(detected=concatenate(detected))

    @torch.no_grad()
    def name_with_cues(
        self,
        evidence: Evidence,
        embeddings: Tensor,
        boxes: list[Boxes],
        detections: list[Instances],
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Predict a class name for each of R boxes, and gather what tells whether it is right.

        Args:
            evidence: the pooled features of the boxes, concatenated over the batch.
            embeddings: (R, C), their SigLIP embeddings.
            boxes, detections: each image's boxes, and its detector's result.

        Returns:
            The names' indices (R,), the total probability (R,) of each name's kind, and the
            scorer's input (R, CUES).
        """
        certainty, names = self.namer.best_names(self.namer.probabilities(evidence, embeddings))
        queries = self.namer.queries[names].split([len(own) for own in boxes])
        images = zip(boxes, queries, detections, strict=True)
        rivals = torch.cat([rival_logits(*image, self.options) for image in images])
        return (
            names,
            certainty,
            gather_cues(self.namer, evidence, embeddings, names, certainty, rivals),
        )

    def losses(self, regions: Found, proposals: list[Instances]) -> dict[str, Tensor]:
        """Compute "loss_detection" and, with KEEP_NAMES_WEIGHT, "loss_keep_names".

        The score's target rises with a proposal's IoU with its true box. It is 0 unless the
        predicted name is of the same kind as the subject of the true phrase.
        """
        assert regions.naming is not None
        lexicon, naming = self.namer.lexicon, regions.naming
        true_kinds = [
            lexicon.names.ids.get(lexicon.kind_of(lexicon.subject_of(text)), -1)
            for p in proposals
            for text in (p.gt_captions if p.has("gt_captions") else [""] * len(p))
        ]
        is_right = self.namer.kind_of_name[naming.names] == naming.names.new_tensor(true_kinds)
        iou = torch.cat(list(map(overlap_with_truth, proposals)))
        targets = quality(iou, self.learning.QUALITY_IOUS) * is_right
        loss = F.binary_cross_entropy_with_logits(naming.logits, targets, reduction="sum")
        losses = {"loss_detection": self.detection_loss_weight * loss / max(len(iou), 1)}
        if weight := self.learning.KEEP_NAMES_WEIGHT:
            background = select(regions, torch.cat([p.gt_classes != REGION for p in proposals]))
            losses["loss_keep_names"] = weight * self._name_drift(background)
        return losses

    def training_state(self) -> State:
        return self._first_namer.state_dict() if self.learning.KEEP_NAMES_WEIGHT else {}

    def load_training_state(self, state: State) -> None:
        if state:
            self._first_namer.load_state_dict(state)

    def _queries(self) -> Tensor:
        """Return the detector's queries (names, E). In training, embed any new names first."""
        if self.training:
            self.namer.embed_new_names()
        return self.namer.queries

    def _name_and_score(
        self, evidence: Evidence, boxes: list[Boxes], detections: list[Instances]
    ) -> Naming:
        embeddings = self.pooler.siglip.embed_regions(evidence.appearance.pooled)
        names, certainty, cues = self.name_with_cues(evidence, embeddings, boxes, detections)
        fc7, detected = evidence.codes.fc7, evidence.detected.embedding
        logits = self.scorer(fc7, detected, cues, self.namer.score_bias[names])
        return Naming(embeddings, names, certainty, logits)

    def _with_subjects(
        self,
        boxes: list[Boxes],
        naming: Naming,
        scene_boxes: list[Boxes],
        seen: Naming,
        around: Evidence,
    ) -> tuple[Naming, Naming]:
        """Find each image's subject among its context objects, and rename the boxes that show it.

        `naming` belongs to `boxes`, and `seen` and `around` to `scene_boxes`. The two namings are
        returned in that order.
        """
        namer, subjects, regions, objects = self.namer, self.subject_namer, [], []
        for own, named, scene, known, evidence in zip(
            boxes,
            split_by_image(naming, boxes),
            scene_boxes,
            split_by_image(seen, scene_boxes),
            split_by_image(around, scene_boxes),
            strict=True,
        ):
            picture = namer.zero_shot(evidence.appearance.picture[:1])
            logits = namer.zero_shot(known.embedding), namer.detector_logits(evidence)
            subject = subjects.find(picture, scene.tensor, known, *logits)
            regions.append(subjects.rename(subject, own.tensor, named))
            objects.append(subjects.rename(subject, scene.tensor, known))
        return concatenate(regions), concatenate(objects)

    def _name_drift(self, regions: Found) -> Tensor:
        """Return the mean KL divergence between the names' probabilities at the first step and now.

        Names that fine-tuning added are excluded, so that they are free to displace the others.
        """
        lexicon, arguments = self.namer.lexicon, (regions.evidence, self.embeddings(regions))
        known = [name for name in range(len(lexicon.names)) if name not in lexicon.taught]
        with torch.no_grad():
            before = self._first_namer(*arguments)[:, known].float()
        now = self.namer(*arguments)[:, known].float()
        drift = F.kl_div(now.log_softmax(dim=1), before.softmax(dim=1), reduction="sum")
        return drift / max(len(now), 1)

    @cached_property
    def _first_namer(self) -> GroundedNamer:
        """A frozen copy of the namer at the run's first step. Only checkpoints keep it."""
        return copy.deepcopy(self.namer).requires_grad_(False).eval()
