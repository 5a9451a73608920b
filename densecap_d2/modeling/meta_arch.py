"""The meta-architecture: a Faster R-CNN whose ROI head also receives detected context objects."""

from contextlib import AbstractContextManager
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
    Backbone,
    GeneralizedRCNN,
    build_backbone,
    build_model,
    build_proposal_generator,
)
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from ..checkpoint import ModelFile, local_path
from ..checkpoint.design import design_difference
from ..checkpoint.fit import LoadTracker, add_optional_layers, load_what_fits
from ..errors import DenseCapError, choose, registered
from ..settings.choices import check_choices
from ..settings.reading import check_device
from ..settings.usage import note_idle
from ..structures import Pixels
from ..structures.named_boxes import with_names
from .backbones.feature_cache import FeatureCache, fingerprint
from .decoders import View
from .detectors import Detector, build_detector
from .options import Options, shown_by_default
from .precision import mixed_precision
from .roi_heads.encoder import check_features
from .roi_heads.parts import as_trained
from .roi_heads.selection import select_for_display

Inputs = list[dict[str, Any]]


class HeadInputs(NamedTuple):
    """The ROI head's inputs for a batch of images, and the RPN's losses."""

    images: ImageList
    features: dict[str, Tensor]  # The backbone's maps, and any features of the detector.
    proposals: list[Instances]
    objects: list[Boxes] | None  # Each image's context objects, best first, if the model uses any.
    losses: dict[str, Tensor]  # The RPN's losses. Empty outside training.


@META_ARCH_REGISTRY.register()
class DenseCapRCNN(GeneralizedRCNN):
    """A `GeneralizedRCNN` that passes context objects to its ROI head.

    An input dict may have "objects": `Boxes` in the coordinates of its "image", sorted by score,
    best first. If the head needs objects and an input has none, a frozen detector finds them.
    Inference raises an error unless all weights were loaded or the model has been trained.
    """

    @torch.inference_mode(False)  # A model built under inference mode must still be trainable.
    @configurable
    def __init__(
        self,
        *,
        detector: Detector,
        misfit: str | None = None,
        mixed_training: bool = False,
        precision: str = "auto",
        display_options: Options | None = None,
        **parts: Any,
    ) -> None:
        """
        Args:
            detector: finds context objects for inputs that have none, and may add proposals.
            misfit: a description of how the config differs from the one that MODEL.WEIGHTS was
                trained with, or None if they match. `check_weights` reports it.
            mixed_training: whether to train in bfloat16 on a GPU that has it.
            precision: "auto" to predict in bfloat16 on a GPU that has it, or "float32".
            display_options: the thresholds and limits that `shown` applies.
            parts: the arguments of `GeneralizedRCNN`.
        """
        super().__init__(**parts)
        self.detector = detector  # Not a module, so outside the optimiser and the checkpoint.
        self.display_options = display_options or self.roi_heads.options
        self.mixed_training = mixed_training
        self.mixed_inference = choose("TEST.PRECISION", precision, {"auto": True, "float32": False})
        choose("INPUT.FORMAT", self.input_format, dict.fromkeys(["BGR", "RGB"]))
        # The normalisation belongs to the weights, so these buffers are made persistent.
        self.register_buffer("pixel_mean", self.get_buffer("pixel_mean"))
        self.register_buffer("pixel_std", self.get_buffer("pixel_std"))
        self.register_buffer("pixel_order", torch.arange(3))
        configured = Pixels(self.input_format, parts["pixel_mean"], parts["pixel_std"])
        self.set_pixels(getattr(self.trunk, "pixels", configured))
        self._loaded = LoadTracker(self, misfit)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Any = None) -> dict:
        """Build the parts for a new `vocabulary` or, if it is None, for that of MODEL.WEIGHTS."""
        file = ModelFile.named_by(cfg) if vocabulary is None else None
        check_choices(cfg, "MODEL.")
        registered("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, BACKBONE_REGISTRY)
        backbone = build_backbone(cfg)
        shapes = backbone.output_shape()
        check_features("MODEL.RPN.IN_FEATURES", cfg.MODEL.RPN.IN_FEATURES, shapes)
        head = registered("MODEL.ROI_HEADS.NAME", cfg.MODEL.ROI_HEADS.NAME, ROI_HEADS_REGISTRY)
        proposal_generator = build_proposal_generator(cfg, shapes)
        roi_heads, detector = head(cfg, shapes, vocabulary=vocabulary), build_detector(cfg)
        if not (roi_heads.context.uses_objects or detector.proposals or detector.gives_features):
            note_idle(cfg, "MODEL.DENSECAP.DETECTOR.*", "on this model, which reads no objects")
        return {
            "backbone": backbone,
            "proposal_generator": proposal_generator,
            "roi_heads": roi_heads,
            "detector": detector,
            "display_options": shown_by_default(cfg, roi_heads.options),
            "misfit": design_difference(as_trained(cfg), file) if file else None,
            "mixed_training": cfg.SOLVER.AMP.ENABLED,
            "precision": cfg.TEST.PRECISION,
            "input_format": cfg.INPUT.FORMAT,
            "vis_period": cfg.VIS_PERIOD,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    @property
    def trunk(self) -> Backbone:
        """The pretrained part of the backbone: all but its FPN or neck."""
        return getattr(self.backbone, "bottom_up", self.backbone)

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list:
        """Compute the losses in training, and otherwise predict as `inference` does.

        Args:
            batched_inputs: one dict for each image, with its "image" (3, H, W) and optionally its
                "objects". In training it also has "instances", as `DenseCapMapper` gives them.

        Returns:
            In training, scalar losses by name.
        """
        if not self.training:
            return self.inference(batched_inputs)
        self._loaded.accept()
        targets = [x["instances"].to(self.device) for x in batched_inputs]
        with self.precision():
            images, features, proposals, objects, rpn_losses = self.propose(batched_inputs, targets)
            _, head_losses = self.roi_heads(images, features, proposals, targets, objects=objects)
        if self.vis_period > 0 and get_event_storage().iter % self.vis_period == 0:
            self.visualize_training(batched_inputs, proposals)
        return head_losses | rpn_losses

    @torch.no_grad()
    def inference(
        self,
        batched_inputs: Inputs,
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
        options: Options | None = None,
    ) -> list:
        """Find and caption the regions of a batch of images.

        Args:
            batched_inputs: as for `forward`, optionally with the original "height" and "width".
            detected_instances: for each image, `pred_boxes` to caption in place of finding regions.
            do_postprocess: whether to scale the boxes to the original size.
            options: if given, these override the config's inference options for this call.

        Returns:
            For each image, {"instances": regions}, or only the regions without postprocessing. They
            have `pred_boxes`, `scores`, `pred_captions` and `caption_scores`, best first. Given
            boxes keep their order.
        """
        self.check_weights()
        head, finds_regions = self.roi_heads, detected_instances is None
        options = options or (self.display_options if head.decoder.rewords else head.options)
        with self.precision():
            images, features, proposals, objects, _ = self.propose(
                batched_inputs, with_proposals=finds_regions
            )
            if detected_instances is None:
                results, _ = head(images, features, proposals, objects=objects, options=options)
            else:
                given = [instances.to(self.device) for instances in detected_instances]
                results = head.forward_with_given_boxes(features, given, objects, options)
            if head.decoder.rewords:
                if finds_regions:
                    results = self._after_whole_pictures(results, features, objects, options)
                self._reword(results, batched_inputs, features)
                if finds_regions:
                    results = [r[r.caption_scores >= options.caption_thresh] for r in results]
        if do_postprocess:
            return self._postprocess(results, batched_inputs, images.image_sizes)
        return results

    def shown(self, regions: Instances) -> Instances:
        """Select, among one image's predictions, the regions that `predict` would show."""
        if self.roi_heads.decoder.rewords:  # `inference` has already applied the display rules.
            return regions
        rules = self.display_options
        confident = regions[regions.scores > rules.score_thresh]
        picked = select_for_display(self.roi_heads.decoder, rules, confident)
        return picked if rules.limit < 0 else picked[: rules.limit]

    def propose(
        self,
        batched_inputs: Inputs,
        targets: list[Instances] | None = None,
        with_proposals: bool = True,
    ) -> HeadInputs:
        """Run the stages before the ROI head: preprocessing, the backbone, the detector and RPN.

        Training, predicting, searching, explaining and exporting all start here.

        Args:
            batched_inputs: one dict for each image, with its "image" (3, H, W) and optionally its
                "objects".
            targets: the ground-truth regions, from which the RPN learns in training.
            with_proposals: False skips the RPN, for when the boxes to caption are given.

        Returns:
            The head's inputs. Their `proposals` are an empty list if the RPN was skipped.
        """
        images = self.preprocess_image(batched_inputs)
        cache = self.trunk.forward if self.trunk.training else None
        is_cached = isinstance(cache, FeatureCache) or self.detector.is_cached
        keys = list(map(self._cache_key, batched_inputs)) if is_cached else []
        if isinstance(cache, FeatureCache):
            cache.next_keys = keys
        features = self.backbone(images.tensor)

        proposing = with_proposals and self.detector.proposals > 0
        every_image = proposing or self.detector.gives_features
        detections = self._detect(batched_inputs, keys, every_image)
        features = features | self.detector.features(detections)
        objects = None
        if self.roi_heads.context.uses_objects:
            objects = [
                x["objects"].to(self.device) if "objects" in x else _objects_of(found)
                for x, found in zip(batched_inputs, detections, strict=True)
            ]

        proposals, losses = [], {}
        if with_proposals:
            proposals, losses = self.proposal_generator(images, features, targets)
        if proposing:
            proposals = list(map(self.detector.add_proposals, proposals, detections))
        return HeadInputs(images, features, proposals, objects, losses)

    def precision(self) -> AbstractContextManager:
        """Return a context manager that autocasts to bfloat16, if that is enabled and fast."""
        wanted = self.mixed_training if self.training else self.mixed_inference
        return mixed_precision(self.device, wanted)

    def preprocess_image(self, batched_inputs: Inputs) -> ImageList:
        images = [self._bgr(x["image"].to(self.device))[self.pixel_order] for x in batched_inputs]
        images = [(image - self.pixel_mean) / self.pixel_std for image in images]
        return ImageList.from_tensors(images, self.backbone.size_divisibility)

    def use_feature_cache(self, folder: Path) -> None:
        """Cache the outputs of the frozen trunk and of the detector in this folder.

        This replaces the trunk's `forward` with a `FeatureCache`, which caches only in training.
        """
        shrink = getattr(self.backbone, "shrink", 1)
        pixels = [values.tolist() for values in (self.pixel_order, self.pixel_mean, self.pixel_std)]
        padded_to = self.backbone.size_divisibility // shrink
        self.trunk.forward = FeatureCache(self.trunk, folder, padded_to, f"{pixels} {shrink}")
        self.detector.use_cache(folder)

    def set_pixels(self, pixels: Pixels) -> None:
        """Set the channel order, mean and std of the backbone's input. Checkpoints keep them."""
        self.pixel_order.copy_(torch.tensor(["BGR".index(channel) for channel in pixels.order]))
        self.pixel_mean.copy_(torch.tensor(pixels.mean).view(3, 1, 1))
        self.pixel_std.copy_(torch.tensor(pixels.std).view(3, 1, 1))

    def check_weights(self, source: str = "MODEL.WEIGHTS") -> None:
        """Raise unless the model has been trained, or has loaded weights that match its config.

        `source` names the weights in the error message.
        """
        self._loaded.check(source)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *more: Any) -> None:
        add_optional_layers(self, state, prefix)
        super()._load_from_state_dict(state, prefix, *more)

    def _after_whole_pictures(
        self,
        results: list[Instances],
        features: dict[str, Tensor],
        objects: list[Boxes] | None,
        options: Options,
    ) -> list[Instances]:
        """Prepend a captioned whole-image region of score 1 to each result, and apply the limit."""
        wholes = [
            Instances(
                (height, width),
                pred_boxes=Boxes(found.scores.new_tensor([[0, 0, width, height]])),
                scores=found.scores.new_ones(1),
            )
            for found in results
            for height, width in [found.image_size]
        ]
        wholes = self.roi_heads.forward_with_given_boxes(features, wholes, objects, options)
        limit = options.limit if options.limit >= 0 else None
        return [Instances.cat(pair)[:limit] for pair in zip(wholes, results, strict=True)]

    def _reword(
        self, results: list[Instances], batched_inputs: Inputs, features: dict[str, Tensor]
    ) -> None:
        """Overwrite each result's captions and caption scores with those of `decoder.reword`."""
        for image, (regions, x) in enumerate(zip(results, batched_inputs, strict=True)):
            rgb = self._bgr(x["image"].to(self.device)).flip(0)
            view = View(rgb, {name: values[image] for name, values in features.items()})
            reworded = self.roi_heads.decoder.reword(regions, view)
            regions.pred_captions, regions.caption_scores = reworded

    def _bgr(self, image: Tensor) -> Tensor:
        return image.flip(0) if self.input_format == "RGB" else image

    def _cache_key(self, x: dict[str, Any]) -> str:
        """Return the image's hash, from the data loader if possible, plus the channel order."""
        return f"{x.get('fingerprint') or fingerprint(x['image'])}-{self.input_format}"

    def _detect(
        self, batched_inputs: Inputs, keys: list[str], every_image: bool
    ) -> list[Instances | None]:
        """Run the detector on every image, or only on those that need "objects" and have none.

        The result has None for each image that was skipped.
        """
        reads_objects = self.roi_heads.context.uses_objects
        wanted = [every_image or (reads_objects and "objects" not in x) for x in batched_inputs]
        images = [self._bgr(x["image"].to(self.device)) for x in compress(batched_inputs, wanted)]
        with torch.autocast(self.device.type, enabled=False):  # The detector sets its own dtype.
            queries = self.roi_heads.decoder.detector_queries()
            found = iter(self.detector.detect(images, queries, list(compress(keys, wanted))))
        return [next(found) if is_wanted else None for is_wanted in wanted]


def _objects_of(detections: Instances) -> Boxes:
    return with_names(detections.pred_boxes, detections.get_fields().get("labels", ()))


def load_for_inference(cfg: CfgNode) -> DenseCapRCNN:
    """Build the config's model in eval mode and load MODEL.WEIGHTS. Raise if they do not match."""
    check_device(cfg)
    if not cfg.MODEL.WEIGHTS:
        raise DenseCapError("MODEL.WEIGHTS is empty. Set it to a file that training wrote.")
    file = ModelFile.read(local_path(cfg.MODEL.WEIGHTS))
    registered("MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE, META_ARCH_REGISTRY)
    model = build_model(cfg).eval()
    load_what_fits(model, file.state)
    model.check_weights(cfg.MODEL.WEIGHTS)
    return model
