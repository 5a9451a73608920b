"""Faster R-CNN with context objects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
    GeneralizedRCNN,
    build_backbone,
    build_proposal_generator,
)
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from ..errors import DenseCapError, choose
from ..structures import Vocabulary
from .detector import ObjectDetector
from .precision import mixed_precision
from .prediction import Options
from .region_encoder import check_features
from .weights import OPTIONAL, design_difference, stored_model

Inputs = list[dict[str, Any]]


class Pixels(NamedTuple):
    """How a backbone wants its pixels, on a scale of 0 to 255."""

    order: str  # "BGR" or "RGB", which `mean` and `std` follow
    mean: Sequence[float]
    std: Sequence[float]


@META_ARCH_REGISTRY.register()
class DenseCapRCNN(GeneralizedRCNN):
    """A `GeneralizedRCNN` that hands context objects to its head, and checks its weights.

    An input may have "objects": `Boxes` in the frame of its "image", by falling score. For one
    that has none, the frozen detector finds them.
    """

    @configurable
    def __init__(
        self,
        *,
        detector: ObjectDetector,
        misfit: str | None = None,
        mixed_training: bool = False,
        precision: str = "auto",
        **parts: Any,
    ) -> None:
        """`misfit` says why MODEL.WEIGHTS is another model's, if its shapes would not show that."""
        super().__init__(**parts)
        self.detector = detector  # Not a module, so outside the optimiser and the checkpoint.
        self.mixed_training = mixed_training
        self.mixed_inference = choose("TEST.PRECISION", precision, {"auto": True, "float32": False})
        choose("INPUT.FORMAT", self.input_format, dict.fromkeys(["BGR", "RGB"]))
        # The normalisation belongs to the weights, so here it is saved with them.
        self.register_buffer("pixel_mean", self.get_buffer("pixel_mean"))
        self.register_buffer("pixel_std", self.get_buffer("pixel_std"))
        self.register_buffer("pixel_order", torch.arange(3))
        self.set_pixels(Pixels(self.input_format, parts["pixel_mean"], parts["pixel_std"]))

        self._unloaded = set(self.state_dict())
        self._misfit = misfit
        self._unused: list[str] = []
        self.register_load_state_dict_post_hook(DenseCapRCNN._note_loaded)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary | None = None) -> dict:
        backbone = build_backbone(cfg)
        shapes = backbone.output_shape()
        check_features("MODEL.RPN.IN_FEATURES", cfg.MODEL.RPN.IN_FEATURES, shapes)
        head = ROI_HEADS_REGISTRY.get(cfg.MODEL.ROI_HEADS.NAME)
        return {
            "backbone": backbone,
            "proposal_generator": build_proposal_generator(cfg, shapes),
            "roi_heads": head(cfg, shapes, vocabulary=vocabulary),
            "detector": ObjectDetector.from_config(cfg),
            "misfit": None
            if vocabulary
            else design_difference(cfg, stored_model(cfg.MODEL.WEIGHTS)),
            "mixed_training": cfg.SOLVER.AMP.ENABLED,
            "precision": cfg.TEST.PRECISION,
            "input_format": cfg.INPUT.FORMAT,
            "vis_period": cfg.VIS_PERIOD,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list:
        if not self.training:
            return self.inference(batched_inputs)
        # Whatever was not loaded, or did not fit, is now learned.
        self._unloaded, self._unused, self._misfit = set(), [], None
        targets = [x["instances"].to(self.device) for x in batched_inputs]
        images = self.preprocess_image(batched_inputs)
        objects = self.context_objects(batched_inputs)
        with mixed_precision(self.device, self.mixed_training):
            features = self.backbone(images.tensor)
            proposals, rpn_losses = self.proposal_generator(images, features, targets)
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
        """As in Detectron2. With `detected_instances`, their `pred_boxes` are captioned."""
        self.check_weights()
        images = self.preprocess_image(batched_inputs)
        objects = self.context_objects(batched_inputs)
        with mixed_precision(self.device, self.mixed_inference):
            features = self.backbone(images.tensor)
            if detected_instances is None:
                proposals, _ = self.proposal_generator(images, features)
                results, _ = self.roi_heads(
                    images, features, proposals, objects=objects, options=options
                )
            else:
                given = [instances.to(self.device) for instances in detected_instances]
                results = self.roi_heads.forward_with_given_boxes(features, given, objects, options)
        if do_postprocess:
            return self._postprocess(results, batched_inputs, images.image_sizes)
        return results

    def context_objects(self, batched_inputs: Inputs) -> list[Boxes] | None:
        if not self.roi_heads.context.uses_objects:
            return None
        return [
            (x["objects"] if "objects" in x else self._detect(x["image"])).to(self.device)
            for x in batched_inputs
        ]

    def preprocess_image(self, batched_inputs: Inputs) -> ImageList:
        images = [self._bgr(x["image"].to(self.device))[self.pixel_order] for x in batched_inputs]
        images = [(image - self.pixel_mean) / self.pixel_std for image in images]
        return ImageList.from_tensors(images, self.backbone.size_divisibility)

    def set_pixels(self, pixels: Pixels) -> None:
        self.pixel_order.copy_(torch.tensor(["BGR".index(channel) for channel in pixels.order]))
        self.pixel_mean.copy_(torch.tensor(pixels.mean).view(3, 1, 1))
        self.pixel_std.copy_(torch.tensor(pixels.std).view(3, 1, 1))

    def check_weights(self, source: str = "MODEL.WEIGHTS") -> None:
        """Raise unless every weight was loaded or trained. Detectron2 itself only warns."""
        if not self.roi_heads.decoder.vocabulary.words:
            raise DenseCapError(
                f"{source} is empty, or holds no dense-captioning model. Before building the "
                "model, set MODEL.WEIGHTS to a file that training wrote."
            )
        keys = {"missing or of another shape": self._unloaded, "left over": self._unused}
        problems = [f"{len(k)} tensors are {what} ({min(k)})" for what, k in keys.items() if k]
        if problem := " and ".join(problems) or self._misfit:
            raise DenseCapError(
                f"{source} does not fit this config: {problem}. "
                "Use the config that it was trained with: config.yaml in its output folder."
            )

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *more: Any) -> None:
        for name, parameter in self.named_parameters():
            if any(name.startswith(k) and prefix + v in state for k, v in OPTIONAL.items()):
                state.setdefault(prefix + name, torch.zeros_like(parameter))
        super()._load_from_state_dict(state, prefix, *more)

    def _note_loaded(self, incompatible: Any) -> None:
        self._unloaded &= set(incompatible.missing_keys)
        self._unused = list(incompatible.unexpected_keys)

    def _bgr(self, image: Tensor) -> Tensor:
        return image.flip(0) if self.input_format == "RGB" else image

    def _detect(self, image: Tensor) -> Boxes:
        picture = self._bgr(image).permute(1, 2, 0).to("cpu", torch.uint8).numpy()
        return self.detector(picture).pred_boxes
