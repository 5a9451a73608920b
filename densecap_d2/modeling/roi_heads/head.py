"""The ROI head of every model in both papers."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from ..decoders.base import CaptionDecoder, RegionCodes, build_decoder
from ..fast_cpu.kernels import forget_derived
from ..layers import draw_normal
from ..options import Options
from ..records import select
from .context import ContextSource, Scene, build_context
from .encoder import RegionEncoder, build_encoder
from .objects import ObjectList
from .prediction import Captioning
from .scene import area_fractions, build_scene, context_boxes, encode_together, image_indices
from .scorer import build_scorer
from .targets import Targets, sampling_options


class Encoded(NamedTuple):
    """The encoded R regions of a batch, and the encoded boxes that give them context."""

    regions: RegionCodes  # Their context is still empty.
    image_index: Tensor  # (R,): the index of each region's image in the batch
    areas: Tensor  # (R,): each box's area as a fraction of its image's
    scene: Scene
    scene_boxes: list[Boxes]  # Each image's context boxes, as `ContextSource.boxes` chose them.
    objects: Scene  # The objects for a decoder that reads them itself. Otherwise there are none.

    @property
    def codes(self) -> Tensor:
        """The regions' codes V, as (R, D)."""
        return self.regions.code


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
        num_objects: int = 0,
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
            num_objects: how many objects, with the whole image, the decoder reads itself.
            sampling: the arguments of Detectron2's `ROIHeads`.
        """
        super().__init__(**sampling)
        self.encoder = encoder
        self.scorer = build_scorer(encoder.fc_dim, graded_scores, source_weights)
        self.context = context
        self.decoder = decoder
        self.box2box_transform = box2box_transform
        self.detection_loss_weight = detection_loss_weight
        self.targets = Targets(box2box_transform, box_loss_weight, smooth_l1_beta, box_loss_type)
        self.object_list = ObjectList(num_objects)
        self.uses_objects = context.uses_objects or self.object_list.uses_objects
        self.size_exponent = size_exponent
        self.options = options
        self.register_load_state_dict_post_hook(forget_derived)
        if init_std > 0:
            encoder.initialise(init_std)
            for part in (self.scorer, context):
                draw_normal(part, init_std)
            decoder.initialise(init_std)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], vocabulary: Any = None
    ) -> dict:
        """Build the parts.

        Unless it is given, the decoder's vocabulary is that of MODEL.WEIGHTS.
        """
        options, encoder = cfg.MODEL.DENSECAP, build_encoder(cfg, input_shape)
        context, decoder = build_context(cfg), build_decoder(cfg, encoder.grid_shape, vocabulary)
        return {
            **super().from_config(cfg),
            **sampling_options(cfg),
            **vars(Targets.from_config(cfg)),
            "encoder": encoder,
            "context": context,
            "decoder": decoder,
            "init_std": options.INIT_STD,
            "detection_loss_weight": options.DETECTION_LOSS_WEIGHT,
            "graded_scores": options.GRADED_SCORES,
            "source_weights": options.SOURCE_WEIGHTS,
            "size_exponent": options.SIZE_EXPONENT,
            "num_objects": options.CONTEXT.NUM_OBJECTS if decoder.reads_objects else 0,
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
        offsets = self.decoder.offsets_before_words(encoded.regions.fc7)
        return self._captioning(encoded, sizes, boxes, options).best_regions(offsets)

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
        captioning = self._captioning(encoded, sizes, boxes, options or self.options)
        return captioning.given_regions(instances)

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
        scene_boxes = context_boxes(self.context, image_sizes, boxes, objects)
        object_boxes = context_boxes(self.object_list, image_sizes, boxes, objects)
        encode = partial(self.encoder, features, keep_grid=self.decoder.reads_grid)
        regions, around, read = encode_together(encode, boxes, scene_boxes, object_boxes)
        return Encoded(
            regions=regions,
            image_index=image_indices(boxes),
            areas=area_fractions(boxes, image_sizes),
            scene=build_scene(self.context, around.code, scene_boxes, image_sizes),
            scene_boxes=scene_boxes,
            objects=build_scene(self.object_list, read.code, object_boxes, image_sizes),
        )

    def score(self, encoded: Encoded) -> Tensor:
        """Return each region's score (R,): its foreground probability times a power of its area."""
        return self.scorer.score(encoded.regions.fc7) * encoded.areas**self.size_exponent

    def with_context(self, encoded: Encoded, rows: Tensor | slice = slice(None)) -> RegionCodes:
        """Compute the context vectors of some regions, and return the decoder's inputs for them.

        Args:
            encoded: the R regions of a batch.
            rows: indices, a mask (R,) or a slice that selects the regions. The default is all.

        Returns:
            The selected regions' vectors.
        """
        regions, images = select(encoded.regions, rows), encoded.image_index[rows]
        regions = regions._replace(context=self.context(regions.code, images, encoded.scene))
        return self.object_list.add_to(regions, images, encoded.objects)

    def _losses(self, encoded: Encoded, proposals: list[Instances]) -> dict[str, Tensor]:
        is_foreground, texts, boxes = self.targets.of(proposals)
        detection = self.scorer.loss(encoded.regions.fc7, proposals) / max(len(is_foreground), 1)
        losses = self.decoder.losses(self.with_context(encoded, is_foreground), texts, boxes)
        return losses | {"loss_detection": self.detection_loss_weight * detection}

    def _captioning(
        self, encoded: Encoded, sizes: list[tuple[int, int]], boxes: list[Boxes], options: Options
    ) -> Captioning:
        inputs_of, scores = partial(self.with_context, encoded), self.score(encoded)
        return Captioning(
            sizes, boxes, scores, inputs_of, self.decoder, self.box2box_transform, options
        )
