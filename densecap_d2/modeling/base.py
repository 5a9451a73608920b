"""The interface of a dense-captioning model, and the stages that come before any model's head."""

from contextlib import AbstractContextManager
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    Backbone,
    GeneralizedRCNN,
    build_backbone,
    build_proposal_generator,
)
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ..checkpoint import ModelFile
from ..checkpoint.design import design_difference
from ..checkpoint.fit import LoadTracker, add_optional_layers
from ..checkpoint.model_file import State
from ..errors import choose, registered
from ..settings.choices import check_choices
from ..structures import Corpus, Pixels
from ..structures.named_boxes import with_names
from .backbones.feature_cache import FeatureCache, fingerprint
from .detectors import Detector
from .display import Display, lengthened, select_regions
from .options import Options
from .precision import mixed_precision
from .roi_heads.context import ContextSource
from .roi_heads.encoder import RegionEncoder, check_features
from .roi_heads.scene import Sizes

Inputs = list[dict[str, Any]]


class HeadInputs(NamedTuple):
    """What the backbone, the detector and the RPN give for a batch of images."""

    images: ImageList
    features: dict[str, Tensor]  # The backbone's maps.
    proposals: list[Instances]
    objects: list[Boxes] | None  # Each image's context objects, best first, if the model uses any.
    detections: list[Any]  # Each image's result of the detector, or None where that did not run.
    pictures: list[Tensor]  # Each image (3, H, W) before normalisation, in BGR from 0 to 255.
    originals: list[np.ndarray | None]  # Each input's "original", or None if it has none.
    losses: dict[str, Tensor]  # The RPN's losses. Empty outside training.
    # Set if the model has cut the batch's only image into tiles. `features` is then empty.
    tiled: Any = None


class CaptioningRCNN(GeneralizedRCNN):
    """The base class of meta-architectures. Training, search and export use only this interface.

    An input dict may have "objects": `Boxes` in the coordinates of its "image", sorted by score,
    best first. If the model needs objects and an input has none, a frozen detector finds them.
    It may also have "original": the BGR array (H, W, 3) that "image" was resized from, in which
    a model can read fine print or cut tiles, and "file_name", for warnings.
    Inference raises an error unless all weights were loaded or the model has been trained.

    A subclass implements the methods that raise `NotImplementedError`, and has these attributes.
    """

    options: Options  # The settings of evaluation.
    box2box_transform: Box2BoxTransform
    encoder: RegionEncoder
    scorer: nn.Module
    context: ContextSource
    uses_objects: bool
    # Captions what `with_context` returns. It has these members of `CaptionDecoder`: `generate`,
    # `generate_tokens`, `token_texts`, `trace`, `is_readable` and `subject_of`.
    decoder: Any
    # Scores what `searchable` returns. It has these members of `CaptionDecoder`: `read_query`,
    # `score_hits`, `offsets_for`, `searches_whole_pictures` and `has_log_scores`.
    retriever: Any
    searchable_type: Any  # The named tuple that `searchable` returns.
    # Narrows a search of very many photos down to a few. With None, every photo is scored.
    shortlist: Any = None
    decoding_modules: list[nn.Module]  # The modules to which SOLVER.DECODER_LR_FACTOR applies.

    @torch.inference_mode(False)  # A model built under inference mode must still be trainable.
    @configurable
    def __init__(
        self,
        *,
        detector: Detector,
        display: Display,
        misfit: str | None = None,
        mixed_training: bool = False,
        precision: str = "auto",
        **parts: Any,
    ) -> None:
        """
        Args:
            detector: finds context objects for inputs that have none, and may add proposals.
            display: the rules that `shown` applies.
            misfit: a description of how the config differs from the one that MODEL.WEIGHTS was
                trained with, or None if they match. `check_weights` reports it.
            mixed_training: whether to train in bfloat16 on a GPU that has it.
            precision: "auto" to predict in bfloat16 on a GPU that has it, or "float32".
            parts: the arguments of `GeneralizedRCNN`.
        """
        super().__init__(**parts)
        self.detector = detector  # Not a module, so outside the optimiser and the checkpoint.
        self.display = display
        self.mixed_training = mixed_training
        self.mixed_inference = choose("TEST.PRECISION", precision, {"auto": True, "float32": False})
        choose("INPUT.FORMAT", self.input_format, dict.fromkeys(["BGR", "RGB"]))
        # The normalisation belongs to the weights, so these buffers are made persistent.
        self.register_buffer("pixel_mean", self.get_buffer("pixel_mean"))
        self.register_buffer("pixel_std", self.get_buffer("pixel_std"))
        self.register_buffer("pixel_order", torch.arange(3))
        configured = Pixels(self.input_format, parts["pixel_mean"], parts["pixel_std"])
        self.set_pixels(getattr(self.trunk, "pixels", configured))
        self.feature_cache: FeatureCache | None = None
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
        return {
            "backbone": backbone,
            "proposal_generator": build_proposal_generator(cfg, shapes),
            **cls.build_head(cfg, shapes, vocabulary),
            "display": Display.from_config(cfg),
            "misfit": design_difference(cfg, file) if file else None,
            "mixed_training": cfg.SOLVER.AMP.ENABLED,
            "precision": cfg.TEST.PRECISION,
            "input_format": cfg.INPUT.FORMAT,
            "vis_period": cfg.VIS_PERIOD,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    @classmethod
    def build_head(cls, cfg: CfgNode, shapes: dict, vocabulary: Any) -> dict:
        """Return the constructor's `detector`, and its arguments for all that follows the RPN."""
        raise NotImplementedError

    @classmethod
    def learn_vocabulary(cls, cfg: CfgNode, corpus: Corpus) -> Any:
        """Build the vocabulary of a new model from its training phrases."""
        raise NotImplementedError

    @classmethod
    def reads_objects(cls, cfg: CfgNode) -> bool:
        """Tell whether the config's model uses context objects, without building it."""
        raise NotImplementedError

    def head_losses(self, inputs: HeadInputs, targets: list[Instances]) -> dict[str, Tensor]:
        """Sample the proposals, and compute all losses but the RPN's."""
        raise NotImplementedError

    def predict(
        self, inputs: HeadInputs, given: list[Instances] | None, options: Options | None
    ) -> list[Instances]:
        """Do the work of `inference` that follows `look`."""
        raise NotImplementedError

    def encode(self, inputs: HeadInputs, sizes: Sizes, boxes: list[Boxes]) -> Any:
        """Encode R boxes of a batch, for the next three methods.

        The result has the boxes' `codes` (R, D) and `image_index` (R,), and the images' `scene` and
        `scene_boxes`.
        """
        raise NotImplementedError

    def score(self, encoded: Any) -> Tensor:
        """Return the score (R,) of each encoded box."""
        raise NotImplementedError

    def with_context(self, encoded: Any, rows: Tensor | slice = slice(None)) -> Any:
        """Return the input of `decoder` for some encoded boxes, with their `code` and `context`."""
        raise NotImplementedError

    def searchable(self, encoded: Any, rows: Tensor) -> Any:
        """Return what `retriever` needs to score these encoded boxes against any later phrase."""
        raise NotImplementedError

    def adopt(self, old: State) -> State:
        """Return those weights of another model that a warm start may load, under our keys."""
        raise NotImplementedError

    def training_state(self) -> State:
        """Return any tensors besides the weights that a resumed run needs."""
        return {}

    def load_training_state(self, state: State) -> None:
        """Restore the result of `training_state`."""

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
            inputs = self.propose(batched_inputs, targets)
            losses = self.head_losses(inputs, targets)
        if self.vis_period > 0 and get_event_storage().iter % self.vis_period == 0:
            self.visualize_training(batched_inputs, inputs.proposals)
        return losses | inputs.losses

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
        given = detected_instances and [boxes.to(self.device) for boxes in detected_instances]
        with self.precision():
            inputs = self.look(batched_inputs, with_proposals=given is None)
            results = self.predict(inputs, given, options)
        if do_postprocess:
            return self._postprocess(results, batched_inputs, inputs.images.image_sizes)
        return results

    def shown(self, regions: Instances) -> Instances:
        """Select, among one image's predictions, the regions that `predict` would show."""
        options = lengthened(self.display.options(self.options), self.lengths(regions.image_size))
        return select_regions(regions, options, self.decoder)

    def look(self, batched_inputs: Inputs, with_proposals: bool = True) -> HeadInputs:
        """Do the work of `propose` for a prediction. A model may cut a long image into tiles."""
        return self.propose(batched_inputs, with_proposals=with_proposals)

    def lengths(self, size: tuple[int, int]) -> float:
        """Return how many photos' worth of regions a picture of this height and width may have."""
        return 1.0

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
        moved = [{"image": x["image"].to(self.device)} for x in batched_inputs]
        images, pictures = self.preprocess_image(moved), [self._bgr(x["image"]) for x in moved]
        cache = self.feature_cache if self.trunk.training else None
        keys = (
            list(map(self._cache_key, batched_inputs)) if cache or self.detector.is_cached else []
        )
        features = cache(images.tensor, keys) if cache else self.backbone(images.tensor)

        proposing = with_proposals and self.detector.proposals > 0
        every_image = proposing or self.detector.always_runs
        wanted = [every_image or (self.uses_objects and "objects" not in x) for x in batched_inputs]
        detections, objects = self._detect(pictures, keys, wanted), None
        if self.uses_objects:
            objects = [
                x["objects"].to(self.device) if "objects" in x else _objects_of(found)
                for x, found in zip(batched_inputs, detections, strict=True)
            ]

        proposals, losses = [], {}
        if with_proposals:
            proposals, losses = self.proposal_generator(images, features, targets)
        if proposing:
            proposals = list(map(self.detector.add_proposals, proposals, detections))
        originals = [x.get("original") for x in batched_inputs]
        return HeadInputs(
            images, features, proposals, objects, detections, pictures, originals, losses
        )

    def precision(self) -> AbstractContextManager:
        """Return a context manager that autocasts to bfloat16, if that is enabled and fast."""
        wanted = self.mixed_training if self.training else self.mixed_inference
        return mixed_precision(self.device, wanted)

    def preprocess_image(self, batched_inputs: Inputs) -> ImageList:
        images = [self._bgr(x["image"].to(self.device))[self.pixel_order] for x in batched_inputs]
        images = [(image - self.pixel_mean) / self.pixel_std for image in images]
        return ImageList.from_tensors(images, self.backbone.size_divisibility)

    def use_feature_cache(self, folder: Path) -> None:
        """Keep the frozen trunk's outputs in training, and the detector's, in this folder."""
        pixels = [values.tolist() for values in (self.pixel_order, self.pixel_mean, self.pixel_std)]
        self.feature_cache = FeatureCache(self.backbone, folder, str(pixels))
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

    def _bgr(self, image: Tensor) -> Tensor:
        return image.flip(0) if self.input_format == "RGB" else image

    def _cache_key(self, x: dict[str, Any]) -> str:
        """Return the image's hash, from the data loader if possible, plus the channel order."""
        return f"{x.get('fingerprint') or fingerprint(x['image'])}-{self.input_format}"

    def _detect(self, pictures: list[Tensor], keys: list[str], wanted: list[bool]) -> list[Any]:
        """Run the detector on the pictures that are wanted, and return None for the others."""
        pictures, keys = list(compress(pictures, wanted)), list(compress(keys, wanted))
        with torch.autocast(self.device.type, enabled=False):  # The detector sets its own dtype.
            found = iter(self.detector.detect(pictures, keys))
        return [next(found) if is_wanted else None for is_wanted in wanted]


def _objects_of(detections: Instances) -> Boxes:
    return with_names(detections.pred_boxes, detections.get_fields().get("labels", ()))
