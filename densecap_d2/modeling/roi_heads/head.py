"""The ROI head of every model in both papers."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, ciou_loss, diou_loss
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, ImageList, Instances
from fvcore.nn import giou_loss
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...errors import DenseCapError
from ...settings.usage import note_idle
from ...structures import Captions
from ..decoders import BoxTargets, CaptionDecoder, RegionCodes
from ..extras import Extras
from ..fast_cpu.kernels import forget_derived
from ..layers import draw_normal
from ..options import Options
from .context import ContextSource, Scene, build_context
from .encoder import RegionEncoder
from .parts import build_decoder, build_encoder, build_matcher, build_scorer
from .prediction import best_regions, survivors
from .scorer import REGION
from .selection import select_for_display

_OVERLAP_LOSSES = {"giou": giou_loss, "diou": diou_loss, "ciou": ciou_loss}


class Encoded(NamedTuple):
    """The encoded R regions of a batch, and the encoded boxes that give them context."""

    fc7: Tensor  # (R, F)
    codes: Tensor  # (R, D)
    image_index: Tensor  # (R,): the index of each region's image in the batch
    scene: Scene
    scene_boxes: list[Boxes]  # Each image's context boxes, as `ContextSource.boxes` chose them.
    extras: Extras
    areas: Tensor  # (R,): each box's area as a fraction of its image's
    scene_regions: RegionCodes  # The encoded `scene_boxes`, concatenated over the batch.

    def without_context(self) -> RegionCodes:
        """Return the regions' own vectors, with an empty context (R, 0)."""
        return RegionCodes(self.fc7, self.codes, self.codes[:, :0], self.extras)


@ROI_HEADS_REGISTRY.register()
class DenseCapROIHeads(ROIHeads):
    """Scores each proposal, captions it, and refines its box.

        box --encoder--> fc7 --scorer--> score
                          |
                          V ------------+--decoder--> caption, box offset
                          |             |
        objects --encoder-+--context--> C

    V is the region's code, a feature vector of D values, and C is its context vector. The objects
    are boxes from a pretrained detector, which only some context sources use.
    """

    @configurable
    def __init__(
        self,
        *,
        encoder: RegionEncoder,
        context: ContextSource,
        decoder: CaptionDecoder,
        box2box_transform: Box2BoxTransform,
        init_std: float,
        detection_loss_weight: float,
        graded_scores: bool,
        box_loss_weight: float,
        smooth_l1_beta: float,
        options: Options,
        source_weights: Sequence[float] = (),
        box_loss_type: str = "smooth_l1",
        size_exponent: float = 0.0,
        **sampling: Any,
    ) -> None:
        """
        Args:
            encoder: computes each box's fc7 and code.
            context: computes each region's context vector.
            decoder: predicts captions and box offsets from the codes and context vectors.
            box2box_transform: converts between boxes and regression offsets.
            init_std: if not 0, new weights after fc7 are drawn from N(0, init_std^2).
            detection_loss_weight: alpha, the weight of the scorer's loss.
            graded_scores: whether the scorer has soft targets based on IoU, not binary labels.
            box_loss_weight: beta, the weight of the box loss.
            smooth_l1_beta: the error at which that loss turns from square to linear.
            options: the default inference options.
            source_weights: if not empty, the scorer learns one score for each training set, and
                averages the scores with these weights.
            box_loss_type: "smooth_l1" on the offsets, or "giou", "diou" or "ciou" on the boxes.
            size_exponent: scores are multiplied by (box area / image area) to this power.
            sampling: the arguments of Detectron2's `ROIHeads`.
        """
        super().__init__(**sampling)
        self.encoder = encoder
        self.scorer = build_scorer(encoder.fc7.out_features, graded_scores, source_weights)
        self.context = context
        self.decoder = decoder
        self.box2box_transform = box2box_transform
        self.detection_loss_weight = detection_loss_weight
        self.box_loss_weight = box_loss_weight
        self.smooth_l1_beta = smooth_l1_beta
        self.box_loss_type = box_loss_type
        self.size_exponent = size_exponent
        self.options = options
        self.register_load_state_dict_post_hook(forget_derived)
        if init_std > 0:
            for part in (encoder.fc8, self.scorer, context):
                draw_normal(part, init_std)
            decoder.initialise(init_std)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], vocabulary: Any = None
    ) -> dict:
        """Build the parts.

        Unless it is given, the decoder's vocabulary is that of MODEL.WEIGHTS.
        """
        options, box_options = cfg.MODEL.DENSECAP, cfg.MODEL.ROI_BOX_HEAD
        note_idle(cfg, "MODEL.ROI_HEADS.NUM_CLASSES", "on regions, which have captions for classes")
        if box_options.BBOX_REG_LOSS_TYPE != "smooth_l1":
            note_idle(cfg, "MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA", "with this BBOX_REG_LOSS_TYPE")
        return {
            **super().from_config(cfg),
            "num_classes": 1,
            "size_exponent": options.SIZE_EXPONENT,
            "proposal_matcher": build_matcher(cfg),
            "encoder": build_encoder(cfg, input_shape),
            "context": build_context(cfg),
            "decoder": build_decoder(cfg, vocabulary),
            "box2box_transform": Box2BoxTransform(box_options.BBOX_REG_WEIGHTS),
            "init_std": options.INIT_STD,
            "detection_loss_weight": options.DETECTION_LOSS_WEIGHT,
            "graded_scores": options.GRADED_SCORES,
            "source_weights": options.SOURCE_WEIGHTS,
            "box_loss_weight": box_options.BBOX_REG_LOSS_WEIGHT,
            "smooth_l1_beta": box_options.SMOOTH_L1_BETA,
            "box_loss_type": box_options.BBOX_REG_LOSS_TYPE,
            "options": Options.from_config(cfg),
        }

    def train(self, mode: bool = True) -> "DenseCapROIHeads":
        forget_derived(self)
        return super().train(mode)

    def forward(
        self,
        images: ImageList | None,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
        objects: list[Boxes] | None = None,
        options: Options | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Compute the head's losses in training, and otherwise its predictions.

        Args:
            images: unused, as in Detectron2's heads.
            features: the backbone's maps (N, C, H, W), by name.
            proposals: for each image, its `proposal_boxes`.
            targets: in training, each image's `gt_boxes`, `gt_classes` and `gt_captions`.
            objects: each image's context objects, best first, if the model uses any.
            options: if given, these override the config's inference options for this call.

        Returns:
            In training, the sampled proposals and the losses by name. Otherwise each image's
            `pred_boxes`, `scores`, `pred_classes`, `pred_captions` and `caption_scores`, best
            first, and no losses.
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
        """Score, caption and refine the encoded proposals, and apply NMS and the filters.

        Args:
            encoded: the result of `encode` for `boxes`.
            sizes: each image's height and width.
            boxes: each image's proposal boxes.
            options: the thresholds, limits and decoding settings.

        Returns:
            Each image's predictions, best first, with the fields that `forward` lists.
        """
        scores = self.score(encoded).split([len(b) for b in boxes])
        describe = partial(self._describe, encoded, sizes, boxes, scores, options)
        show = partial(select_for_display, self.decoder, options)
        waiting = [s.argsort(descending=True, stable=True) for s in scores]
        offsets = self.decoder.offsets_before_words(encoded.fc7)
        if offsets is not None and options.move_empty:
            moved = self.box2box_transform.apply_deltas(offsets, Boxes.cat(boxes).tensor).detach()
            images = zip(moved.split([len(b) for b in boxes]), scores, sizes, strict=True)
            waiting = [survivors(*image, options.nms_thresh) for image in images]
        waiting = [r[s[r] > options.score_thresh] for r, s in zip(waiting, scores, strict=True)]
        return best_regions(describe, show, waiting, options)

    def forward_with_given_boxes(
        self,
        features: dict[str, Tensor],
        instances: list[Instances],
        objects: list[Boxes] | None = None,
        options: Options | None = None,
    ) -> list[Instances]:
        """Caption the given boxes, without refining, filtering or reordering them.

        Args:
            features: the backbone's maps (N, C, H, W), by name.
            instances: for each image, the `pred_boxes` to caption.
            objects: each image's context objects, best first, if the model uses any.
            options: if given, these override the config's inference options for this call.

        Returns:
            New `Instances` with the fields that `forward` lists. Every given field is copied over
            them, except `pred_captions` and `caption_scores`.
        """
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
        """Encode the regions and the context source's boxes, in one call to the encoder.

        Args:
            features: the backbone's maps (N, C, H, W), by name.
            image_sizes: each image's height and width.
            boxes: each image's region boxes, R in all.
            objects: each image's context objects, best first, or None if the model uses none.

        Returns:
            The regions' features, concatenated over the batch, and those of the context boxes.
        """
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
        fc7, codes, extras = self.encoder(features, [Boxes.cat(pair) for pair in pairs])

        # The rows of each image are its regions, followed by its context boxes.
        rows = torch.arange(len(codes), device=codes.device).split(
            [len(a) + len(b) for a, b in pairs]
        )
        regions = torch.cat([r[: len(b)] for r, b in zip(rows, boxes, strict=True)])
        scene_rows = [r[len(b) :] for r, b in zip(rows, boxes, strict=True)]
        geometry = list(map(self.context.scene_geometry, scene_boxes, image_sizes))
        scene = Scene(
            codes=pad_sequence([codes[r] for r in scene_rows], batch_first=True),
            geometry=pad_sequence(geometry, batch_first=True),
            counts=regions.new_tensor([len(b) for b in scene_boxes]),
        )
        image_index = torch.cat([regions.new_full([len(b)], i) for i, b in enumerate(boxes)])
        every = RegionCodes(fc7, codes, codes[:, :0], extras)
        own, around = every.select(regions), every.select(torch.cat(scene_rows))
        areas = torch.cat(
            [b.area() / (h * w) for b, (h, w) in zip(boxes, image_sizes, strict=True)]
        )
        return Encoded(
            own.fc7, own.code, image_index, scene, scene_boxes, own.extras, areas, around
        )

    def score(self, encoded: Encoded) -> Tensor:
        """Return each region's score (R,): its foreground probability times a power of its area."""
        return self.scorer.score(encoded.fc7) * encoded.areas**self.size_exponent

    def detection_loss(self, encoded: Encoded, proposals: list[Instances]) -> Tensor:
        """Return the scorer's loss, summed over the sampled proposals."""
        return self.scorer.loss(encoded.fc7, proposals)

    def with_context(self, encoded: Encoded, rows: Tensor | slice = slice(None)) -> RegionCodes:
        """Compute the context vectors of some regions, and return the decoder's inputs for them.

        Args:
            encoded: the R regions of a batch.
            rows: indices, a mask (R,) or a slice that selects the regions. The default is all.

        Returns:
            The selected regions' fc7, codes, context vectors and extras.
        """
        codes = encoded.codes[rows]
        context = self.context(codes, encoded.image_index[rows], encoded.scene)
        extras = encoded.extras[rows]
        return RegionCodes(encoded.fc7[rows], codes, context, extras)

    def _losses(self, encoded: Encoded, proposals: list[Instances]) -> dict[str, Tensor]:
        labels = torch.cat([p.gt_classes for p in proposals])
        count = max(len(labels), 1)
        detection = self.detection_loss_weight * self.detection_loss(encoded, proposals) / count

        # Only foreground proposals have a caption and a box to learn.
        foreground = [p[p.gt_classes == REGION] for p in proposals if p.has("gt_captions")]
        regions = self.with_context(encoded, labels == REGION)
        texts = [text for p in foreground for text in p.gt_captions]
        none = proposals[0].proposal_boxes[:0]
        proposed = Boxes.cat([none, *(p.proposal_boxes for p in foreground)]).tensor
        true = Boxes.cat([none, *(p.gt_boxes for p in foreground)]).tensor
        offsets = self.box2box_transform.get_deltas(proposed, true)
        boxes = BoxTargets(offsets, self.box_loss_weight / count, self.smooth_l1_beta)
        if self.box_loss_type != "smooth_l1":
            boxes = boxes._replace(overlap_loss=partial(self._overlap_loss, proposed, true))
        return self.decoder.losses(regions, texts, boxes) | {"loss_detection": detection}

    def _overlap_loss(self, proposed: Tensor, true: Tensor, offsets: Tensor) -> Tensor:
        moved = self.box2box_transform.apply_deltas(offsets, proposed)
        return _OVERLAP_LOSSES[self.box_loss_type](moved, true, reduction="sum")

    def _describe(
        self,
        encoded: Encoded,
        image_sizes: list[tuple[int, int]],
        boxes: list[Boxes],
        scores: Sequence[Tensor],
        options: Options,
        rows: list[Tensor],
    ) -> list[Instances]:
        """Caption and refine the boxes that `rows` indexes in each image, in the order given."""
        starts = accumulate(map(len, boxes), initial=0)
        chosen = torch.cat([r + start for r, start in zip(rows, starts, strict=False)])
        regions = self.with_context(encoded, chosen)
        captions, confidences, offsets = self.decoder.generate(regions, options)
        if not options.move_empty:
            offsets = offsets * offsets.new_tensor([bool(text) for text in captions])[:, None]
        fields = {
            "pred_boxes": Boxes(
                self.box2box_transform.apply_deltas(offsets, Boxes.cat(boxes).tensor[chosen])
            ),
            "scores": torch.cat(list(scores))[chosen],
            "pred_classes": torch.full_like(chosen, REGION),
            "pred_captions": Captions(captions),
            "caption_scores": confidences,
            **({"region_features": regions.code} if options.with_features else {}),
        }
        bounds = pairwise(accumulate(map(len, rows), initial=0))
        return [
            Instances(size, **{name: values[start:end] for name, values in fields.items()})
            for size, (start, end) in zip(image_sizes, bounds, strict=True)
        ]
