"""Faster R-CNN with context objects."""

from typing import Any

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
from ..checkpoint.fit import Fit, add_optional_layers, load_what_fits
from ..config import check_device
from ..errors import DenseCapError, choose, registered
from ..structures import Pixels
from ..structures.named_boxes import with_names
from .detector import ObjectDetector
from .precision import mixed_precision
from .prediction import Options
from .region_encoder import check_features

Inputs = list[dict[str, Any]]


@META_ARCH_REGISTRY.register()
class DenseCapRCNN(GeneralizedRCNN):
    """A `GeneralizedRCNN` that hands context objects to its head, and checks its weights.

    An input may have "objects": `Boxes` in the frame of its "image", by falling score. For one
    that has none, the frozen detector finds them.
    """

    @torch.inference_mode(False)  # Wherever it is built, it can be trained.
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
        """
        Args:
            detector: finds the context objects of inputs that come without.
            misfit: how the config differs from the one that MODEL.WEIGHTS was trained with.
            mixed_training: whether to train in bfloat16 on a GPU that has it.
            precision: "auto" to predict so too, or "float32".
            parts: the arguments of `GeneralizedRCNN`.
        """
        super().__init__(**parts)
        self.detector = detector  # Not a module, so outside the optimiser and the checkpoint.
        self.mixed_training = mixed_training
        self.mixed_inference = choose("TEST.PRECISION", precision, {"auto": True, "float32": False})
        choose("INPUT.FORMAT", self.input_format, dict.fromkeys(["BGR", "RGB"]))
        # The normalisation belongs to the weights, so here it is saved with them.
        self.register_buffer("pixel_mean", self.get_buffer("pixel_mean"))
        self.register_buffer("pixel_std", self.get_buffer("pixel_std"))
        self.register_buffer("pixel_order", torch.arange(3))
        configured = Pixels(self.input_format, parts["pixel_mean"], parts["pixel_std"])
        self.set_pixels(getattr(self.trunk, "pixels", configured))
        self._fit = Fit(self, misfit)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Any = None) -> dict:
        """Given a vocabulary, the model is a new one. Otherwise it is that of MODEL.WEIGHTS."""
        file = ModelFile.named_by(cfg) if vocabulary is None else None
        registered("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, BACKBONE_REGISTRY)
        backbone = build_backbone(cfg)
        shapes = backbone.output_shape()
        check_features("MODEL.RPN.IN_FEATURES", cfg.MODEL.RPN.IN_FEATURES, shapes)
        head = registered("MODEL.ROI_HEADS.NAME", cfg.MODEL.ROI_HEADS.NAME, ROI_HEADS_REGISTRY)
        return {
            "backbone": backbone,
            "proposal_generator": build_proposal_generator(cfg, shapes),
            "roi_heads": head(cfg, shapes, vocabulary=vocabulary),
            "detector": ObjectDetector.from_config(cfg),
            "misfit": design_difference(cfg, file) if file else None,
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
        if not self.training:
            return self.inference(batched_inputs)
        self._fit.accept()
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
        """Raise unless every weight was loaded or trained, as the model of this config."""
        self._fit.check(source)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *more: Any) -> None:
        add_optional_layers(self, state, prefix)
        super()._load_from_state_dict(state, prefix, *more)

    def _bgr(self, image: Tensor) -> Tensor:
        return image.flip(0) if self.input_format == "RGB" else image

    def _detect(self, image: Tensor) -> Boxes:
        picture = self._bgr(image).permute(1, 2, 0).to("cpu", torch.uint8).numpy()
        found = self.detector(picture)
        return with_names(found.pred_boxes, found.get_fields().get("labels", ()))


def load_for_inference(cfg: CfgNode) -> DenseCapRCNN:
    """The model of `cfg` with MODEL.WEIGHTS, which must fit."""
    check_device(cfg)
    if not cfg.MODEL.WEIGHTS:
        raise DenseCapError("MODEL.WEIGHTS is empty. Set it to a file that training wrote.")
    file = ModelFile.read(local_path(cfg.MODEL.WEIGHTS))
    registered("MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE, META_ARCH_REGISTRY)
    model = build_model(cfg).eval()
    load_what_fits(model, file.state)
    model.check_weights(cfg.MODEL.WEIGHTS)
    return model
