"""The ROI head of every model in both papers."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Boxes, ImageList, Instances, pairwise_iou
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..errors import DenseCapError
from ..structures import END, Captions, Vocabulary
from .context import ContextSource, Scene, build_context, geometry_of
from .decoder import Decoder
from .entry import RegionCodes, build_entry
from .locator import build_locator
from .prediction import Options, best_regions
from .region_encoder import RegionEncoder
from .search import beam_search, greedy_search
from .weights import stored_vocabulary

REGION = 0  # The one class. As everywhere in Detectron2, the background comes after the classes.


class Encoded(NamedTuple):
    """The R regions of a batch, and the scenes around them."""

    fc7: Tensor  # (R, F)
    codes: Tensor  # (R, D)
    image_index: Tensor  # (R,)
    scene: Scene
    scene_boxes: list[Boxes]
    hints: Tensor  # (R, D), or (R, 0)


class FairMatcher(Matcher):
    """Of several phrases for one box, each proposal draws its own. `Matcher` takes the first."""

    def __call__(self, iou: Tensor) -> tuple[Tensor, Tensor]:
        return super().__call__(iou * (1 + 1e-4 * torch.rand_like(iou)))


@ROI_HEADS_REGISTRY.register()
class DenseCapROIHeads(ROIHeads):
    """Scores each proposal, captions it, and moves its box.

        box --encoder--> fc7 --scorer--> score
                          |
                          V ------------+--decoder--> caption, box offset
                          |             |
        objects --encoder-+--context--> C

    `objects` has, for each image, the detected boxes by falling score. Only a context source that
    uses objects needs it. `options` replace the config's for one call.
    """

    @configurable
    def __init__(
        self,
        *,
        encoder: RegionEncoder,
        context: ContextSource,
        decoder: Decoder,
        box2box_transform: Box2BoxTransform,
        init_std: float,
        detection_loss_weight: float,
        graded_scores: bool,
        box_loss_weight: float,
        smooth_l1_beta: float,
        options: Options,
        **sampling: Any,
    ) -> None:
        """config.py describes the options. `sampling` goes to Detectron2's `ROIHeads`."""
        super().__init__(**sampling)
        self.encoder = encoder
        self.scorer = nn.Linear(encoder.fc7.out_features, 2)
        self.context = context
        self.decoder = decoder
        self.box2box_transform = box2box_transform
        self.detection_loss_weight = detection_loss_weight
        self.graded_scores = graded_scores
        self.box_loss_weight = box_loss_weight
        self.smooth_l1_beta = smooth_l1_beta
        self.options = options
        if init_std > 0:
            for part in (encoder.fc8, self.scorer, context, decoder):
                _initialise(part, init_std)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], vocabulary: Vocabulary | None = None
    ) -> dict:
        """The vocabulary sizes the decoder. Unless given, it is read from MODEL.WEIGHTS."""
        options, heads, box_options = (
            cfg.MODEL.DENSECAP,
            cfg.MODEL.ROI_HEADS,
            cfg.MODEL.ROI_BOX_HEAD,
        )
        return {
            **super().from_config(cfg),
            "num_classes": 1,
            "proposal_matcher": FairMatcher(heads.IOU_THRESHOLDS, heads.IOU_LABELS),
            "encoder": RegionEncoder(cfg, input_shape),
            "context": build_context(cfg),
            "decoder": Decoder(
                vocabulary=vocabulary or stored_vocabulary(cfg.MODEL.WEIGHTS),
                dim=options.DIM,
                entry=build_entry(cfg),
                locator=build_locator(cfg),
                emit_unknown=options.EMIT_UNKNOWN,
            ),
            "box2box_transform": Box2BoxTransform(box_options.BBOX_REG_WEIGHTS),
            "init_std": options.INIT_STD,
            "detection_loss_weight": options.DETECTION_LOSS_WEIGHT,
            "graded_scores": options.GRADED_SCORES,
            "box_loss_weight": box_options.BBOX_REG_LOSS_WEIGHT,
            "smooth_l1_beta": box_options.SMOOTH_L1_BETA,
            "options": Options.from_config(cfg),
        }

    def forward(
        self,
        images: ImageList | None,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
        objects: list[Boxes] | None = None,
        options: Options | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """In training, the sampled proposals and the losses. Otherwise, the predictions.

        Targets have `gt_boxes`, `gt_classes` and `gt_captions`. Predictions have `pred_boxes`,
        `scores`, `pred_classes`, `pred_captions` and `caption_scores`, by falling score.
        """
        if self.training:
            proposals = self.label_and_sample_proposals(proposals, targets)
        sizes, boxes = [p.image_size for p in proposals], [p.proposal_boxes for p in proposals]
        encoded = self.encode(features, sizes, boxes, objects)
        if self.training:
            return proposals, self._losses(encoded, proposals)
        return self.predict(encoded, sizes, boxes, options or self.options), {}

    def predict(
        self, encoded: Encoded, sizes: list[tuple[int, int]], boxes: list[Boxes], options: Options
    ) -> list[Instances]:
        """From each image's encoded proposals to its predictions."""
        scores = self.score(encoded).split([len(b) for b in boxes])
        describe = partial(self._describe, encoded, sizes, boxes, scores, options)
        return best_regions(describe, list(scores), options)

    def forward_with_given_boxes(
        self,
        features: dict[str, Tensor],
        instances: list[Instances],
        objects: list[Boxes] | None = None,
        options: Options | None = None,
    ) -> list[Instances]:
        """Caption each of `pred_boxes`, in order and unmoved. Other given fields are kept too."""
        sizes, boxes = [i.image_size for i in instances], [i.pred_boxes for i in instances]
        encoded = self.encode(features, sizes, boxes, objects)
        scores = self.score(encoded).split([len(b) for b in boxes])
        rows = [torch.arange(len(b), device=b.device) for b in boxes]
        results = self._describe(encoded, sizes, boxes, scores, options or self.options, rows)
        for result, given in zip(results, instances, strict=True):
            for name in given.get_fields().keys() - {"pred_captions", "caption_scores"}:
                result.set(name, given.get(name))
            result.pred_boxes = given.pred_boxes.clone()  # Post-processing scales boxes in place.
        return results

    def encode(
        self,
        features: dict[str, Tensor],
        image_sizes: list[tuple[int, int]],
        boxes: list[Boxes],
        objects: list[Boxes] | None,
    ) -> Encoded:
        """Encode the regions and what the context source asks for, in one pass through fc6."""
        if objects is None and self.context.uses_objects:
            raise DenseCapError(
                "This model reads context objects. Pass objects=, or set MODEL.META_ARCHITECTURE "
                "to DenseCapRCNN, which does."
            )
        scene_boxes = [
            self.context.boxes(Boxes(b.tensor.new_tensor([[0, 0, width, height]])), o)
            for (height, width), b, o in zip(
                image_sizes, boxes, objects or [b[:0] for b in boxes], strict=True
            )
        ]
        pairs = list(zip(boxes, scene_boxes, strict=True))
        outputs = self.encoder(features, [Boxes.cat(pair) for pair in pairs])
        lengths = [len(part) for pair in pairs for part in pair]
        fc7, codes, hints = (values.split(lengths) for values in outputs)
        counts = torch.tensor(lengths, device=boxes[0].device)
        scene = Scene(
            codes=pad_sequence(list(codes[1::2]), batch_first=True),
            geometry=pad_sequence(
                list(map(geometry_of, scene_boxes, image_sizes)), batch_first=True
            ),
            counts=counts[1::2],
        )
        image_index = torch.repeat_interleave(counts[::2])
        fc7, codes, hints = (torch.cat(parts[::2]) for parts in (fc7, codes, hints))
        return Encoded(fc7, codes, image_index, scene, scene_boxes, hints)

    def score(self, encoded: Encoded) -> Tensor:
        """How likely (R,) each box is a region. Neither caption nor context has a say."""
        return self.scorer(encoded.fc7).float().softmax(dim=1)[:, REGION]

    def with_context(self, encoded: Encoded, rows: Tensor | slice = slice(None)) -> RegionCodes:
        codes = encoded.codes[rows]
        context = self.context(codes, encoded.image_index[rows], encoded.scene)
        return RegionCodes(encoded.fc7[rows], codes, context, encoded.hints[rows])

    def _losses(self, encoded: Encoded, proposals: list[Instances]) -> dict[str, Tensor]:
        vocabulary = self.decoder.vocabulary
        if not vocabulary.words:
            raise DenseCapError("The model has no vocabulary. Train it with DenseCapTrainer.")
        labels = torch.cat([p.gt_classes for p in proposals])
        targets = torch.cat(list(map(_graded_labels, proposals))) if self.graded_scores else labels
        detection = F.cross_entropy(self.scorer(encoded.fc7), targets, reduction="sum")

        # Only foreground proposals have a caption and a box to learn.
        foreground = [p[p.gt_classes == REGION] for p in proposals if p.has("gt_captions")]
        captions = [vocabulary.encode(text) for p in foreground for text in p.gt_captions]
        forced = self.decoder(self.with_context(encoded, labels == REGION), captions)
        caption = F.cross_entropy(forced.logits, forced.targets, reduction="sum")

        none = proposals[0].proposal_boxes[:0]
        true_offsets = self.box2box_transform.get_deltas(
            Boxes.cat([none, *(p.proposal_boxes for p in foreground)]).tensor,
            Boxes.cat([none, *(p.gt_boxes for p in foreground)]).tensor,
        )
        box = F.smooth_l1_loss(
            forced.offsets, true_offsets, beta=self.smooth_l1_beta, reduction="sum"
        )
        return {
            "loss_caption": caption / max(len(forced.targets), 1),
            "loss_detection": self.detection_loss_weight * detection / max(len(labels), 1),
            "loss_box": self.box_loss_weight * box / max(len(labels), 1),
        }

    def _describe(
        self,
        encoded: Encoded,
        image_sizes: list[tuple[int, int]],
        boxes: list[Boxes],
        scores: Sequence[Tensor],
        options: Options,
        rows: list[Tensor],
    ) -> list[Instances]:
        """One prediction for each of these `rows` of each image's boxes, in order."""
        starts = accumulate(map(len, boxes), initial=0)
        chosen = torch.cat([r + start for r, start in zip(rows, starts, strict=False)])
        regions = self.with_context(encoded, chosen)
        search = (
            greedy_search
            if options.beam_size == 1
            else partial(beam_search, beams=options.beam_size)
        )
        decoded = search(self.decoder, regions, options.max_tokens, end_penalty=options.end_penalty)
        words = (decoded.tokens != END).sum(dim=1)
        offsets = decoded.offsets if options.move_empty else decoded.offsets * (words > 0)[:, None]
        fields = {
            "pred_boxes": Boxes(
                self.box2box_transform.apply_deltas(offsets, Boxes.cat(boxes).tensor[chosen])
            ),
            "scores": torch.cat(list(scores))[chosen],
            "pred_classes": torch.full_like(chosen, REGION),
            "pred_captions": Captions(map(self.decoder.vocabulary.decode, decoded.tokens.tolist())),
            # The geometric mean of the tokens' probabilities.
            "caption_scores": (decoded.log_probs / (words + 1).clamp(max=options.max_tokens)).exp(),
            **({"region_features": regions.code} if options.with_features else {}),
        }
        bounds = pairwise(accumulate(map(len, rows), initial=0))
        return [
            Instances(size, **{name: values[start:end] for name, values in fields.items()})
            for size, (start, end) in zip(image_sizes, bounds, strict=True)
        ]


def _graded_labels(proposals: Instances) -> Tensor:
    """Probabilities (R, 2) of region and background, by overlap. See config.py."""
    iou = torch.zeros_like(proposals.objectness_logits, dtype=torch.float)
    if proposals.has("gt_boxes"):
        iou = pairwise_iou(proposals.proposal_boxes, proposals.gt_boxes).diagonal()
    region = (2 * iou - 0.5).clamp(0, 1)
    return torch.stack([region, 1 - region], dim=1)


def _initialise(module: nn.Module, std: float) -> None:
    """Draw the module's weight matrices from N(0, std^2), and zero its biases."""
    for name, parameter in module.named_parameters():
        if parameter.dim() > 1:
            nn.init.normal_(parameter, std=std)
        elif "bias" in name:
            nn.init.zeros_(parameter)
