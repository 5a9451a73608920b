"""Detectors with a fixed list of classes, such as Faster R-CNN and DETR."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import ResizeShortestEdge, ResizeTransform
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...checkpoint import local_path
from ...checkpoint.detectron2_weights import load_detectron2_weights
from ...checkpoint.hub import load_pretrained
from ...errors import DenseCapError, first_line
from ...io.files import digest
from ...settings.usage import note_idle
from ...structures import Captions
from ..lazy import loaded_once
from ..precision import frozen_dtype
from .base import Detector

logger = logging.getLogger(__name__)

# Takes a resized BGR image (H, W, 3), and returns objects in that image's coordinates.
Detect = Callable[[np.ndarray], Instances]


@dataclass(repr=False, eq=False)
class ObjectDetector(Detector):
    """Wraps a Detectron2 or Hugging Face detector, which is loaded on first use.

    The fields are the keys of MODEL.DENSECAP.DETECTOR.
    """

    name: str
    weights: str
    min_size: int
    max_size: int
    score_thresh: float
    device: str
    bfloat16: bool = False
    revision: str = ""
    proposals: int = 0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "ObjectDetector":
        options = cfg.MODEL.DENSECAP.DETECTOR
        if options.NAME.endswith(".yaml"):
            note_idle(cfg, "*.DETECTOR.REVISION *.DETECTOR.BFLOAT16", "on Detectron2's detectors")
        else:
            note_idle(cfg, "*.DETECTOR.WEIGHTS", "on a detector from huggingface.co")
        own = {field.name for field in fields(cls)} - {"device"}
        return cls(**{name: options[name.upper()] for name in own}, device=cfg.MODEL.DEVICE)

    def __repr__(self) -> str:
        """List every setting that affects the detections, with a digest for any local files."""
        places = [Path(name) for name in (self.name, self.weights) if name]
        files = [f for p in places for f in (p, *sorted(p.glob("*"))) if f.is_file()]
        versions = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        settings = [
            *([f"weights {self.weights}"] if self.weights else []),
            *([f"revision {self.revision}"] if self.revision else []),
            *([f"files {digest(versions)}"] if files else []),
            f"size {self.min_size} to {self.max_size}",
            f"scores above {self.score_thresh}",
            *(["bfloat16 where fast"] if self.bfloat16 else []),
        ]
        return f"{self.name} ({', '.join(settings)})"

    def detect(self, images: Sequence[Tensor], keys: Sequence[str] = ()) -> list[Instances]:
        """Detect objects one image at a time. The results also have class names, as `labels`."""
        return [
            self(image.permute(1, 2, 0).to("cpu", torch.uint8).numpy()).to(image.device)
            for image in images
        ]

    @torch.no_grad()
    def __call__(self, bgr: np.ndarray) -> Instances:
        """Detect the objects in one image.

        Args:
            bgr: (H, W, 3), in BGR from 0 to 255.

        Returns:
            `pred_boxes` in the image's pixels, `scores` and class names as `labels`. They are on
            the CPU and sorted by score, best first.
        """
        resized = resize(bgr, self.min_size, self.max_size, least=32)
        found = self._detect(resized).to("cpu")
        found.pred_boxes.scale(bgr.shape[1] / resized.shape[1], bgr.shape[0] / resized.shape[0])
        found.pred_boxes.clip(bgr.shape[:2])
        found = found[found.pred_boxes.nonempty() & (found.scores > self.score_thresh)]
        found = found[found.scores.argsort(descending=True, stable=True)]
        return Instances(bgr.shape[:2], **found.get_fields())

    @loaded_once
    def _detect(self) -> Detect:
        if not self.name:
            logger.warning("No objects were given and the model has no detector, so it sees none.")
            return lambda bgr: _objects(bgr, torch.zeros(0, 4), torch.zeros(0), [])
        logger.info("Loading the object detector %s", self.name)
        return self._load_detectron2() if self.name.endswith(".yaml") else self._load_hugging_face()

    def _load_detectron2(self) -> Detect:
        cfg = self._detectron2_config()
        cfg.MODEL.DEVICE = self.device
        cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = self.score_thresh
        model = build_model(cfg).eval()
        _load_whole(model, self.weights or cfg.MODEL.WEIGHTS)
        dataset = MetadataCatalog.get(cfg.DATASETS.TRAIN[0]) if cfg.DATASETS.TRAIN else {}
        names = dict(enumerate(dataset.get("thing_classes", [])))

        def detect(bgr: np.ndarray) -> Instances:
            picture = bgr[:, :, ::-1] if cfg.INPUT.FORMAT == "RGB" else bgr
            image = torch.from_numpy(picture.transpose(2, 0, 1).copy())
            found = model([{"image": image}])[0]["instances"]
            labels = [names.get(i, str(i)) for i in found.pred_classes.tolist()]
            return _objects(bgr, found.pred_boxes.tensor, found.scores, labels)

        return detect

    def _detectron2_config(self) -> CfgNode:
        if Path(self.name).is_file():
            cfg = get_cfg()
            try:
                cfg.merge_from_file(self.name, allow_unsafe=False)
            except (AssertionError, KeyError, ValueError, yaml.YAMLError) as error:
                raise DenseCapError(
                    f"{self.name} is not a valid config of Detectron2 ({first_line(error)}). "
                    "Give the detector's own config."
                ) from error
            return cfg
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "pkg_resources")
                model_zoo = import_module("detectron2.model_zoo")
            return model_zoo.get_config(self.name, trained=True)
        except ModuleNotFoundError as error:
            if error.name != "pkg_resources":
                raise
            raise DenseCapError(
                f"The detector {self.name} comes from Detectron2's model zoo, which imports "
                "pkg_resources. Setuptools dropped that in version 82: pip install 'setuptools<82'"
            ) from error
        except RuntimeError as error:
            raise DenseCapError(
                f"The detector {self.name} is neither a file nor in Detectron2's model zoo. "
                "Name one such as COCO-Detection/faster_rcnn_R_101_FPN_3x.yaml."
            ) from error

    def _load_hugging_face(self) -> Detect:
        option = "MODEL.DENSECAP.DETECTOR.NAME"
        dtype = frozen_dtype(torch.device(self.device), self.bfloat16)
        load = partial(load_pretrained, name=self.name, option=option, revision=self.revision)
        model = load("AutoModelForObjectDetection").to(self.device)
        if dtype == torch.bfloat16:  # bfloat16 convolutions are fast only with channels last.
            model = model.to(dtype=dtype, memory_format=torch.channels_last)
        processor = load("AutoImageProcessor")
        # Models with one fixed input size do their own resizing.
        most = processor.size.get("max_height"), processor.size.get("max_width")
        fixed_size = bool(processor.size.get("height")) or all(most)

        def detect(bgr: np.ndarray) -> Instances:
            inputs = processor(
                images=bgr[:, :, ::-1].copy(),
                do_resize=fixed_size,
                input_data_format="channels_last",
                return_tensors="pt",
            )
            frame = bgr.shape[:2]
            if all(most):
                # The processor scales the image and may pad it. With a mask, some models give boxes
                # relative to the unpadded part. Without one, all use the whole padded input.
                inputs.pop("pixel_mask", None)
                scale = min(limit / side for limit, side in zip(most, frame, strict=True))
                frame = tuple(side / scale for side in inputs["pixel_values"].shape[2:])
            outputs = model(**inputs.to(device=self.device, dtype=dtype))
            outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
            (found,) = processor.post_process_object_detection(
                outputs, self.score_thresh, target_sizes=[frame]
            )
            labels = [model.config.id2label[i] for i in found["labels"].tolist()]
            return _objects(bgr, found["boxes"], found["scores"], labels)

        return detect


def resize(picture: np.ndarray, min_size: int, max_size: int, least: int) -> np.ndarray:
    """Resize as `DefaultPredictor` does, but stretch a side to at least `least` pixels."""
    size = picture.shape[:2]
    if min_size > 0:
        size = ResizeShortestEdge.get_output_shape(*size, min_size, max_size)
    return ResizeTransform(*picture.shape[:2], *(max(s, least) for s in size)).apply_image(picture)


def _objects(
    picture: np.ndarray, boxes: torch.Tensor, scores: torch.Tensor, labels: list[str]
) -> Instances:
    return Instances(
        picture.shape[:2], pred_boxes=Boxes(boxes), scores=scores, labels=Captions(labels)
    )


def _load_whole(model: torch.nn.Module, weights: str) -> None:
    """Load Detectron2 weights, and raise if any is missing. Its checkpointer would only warn."""
    fix = (
        "Set MODEL.DENSECAP.DETECTOR.WEIGHTS to the detector's own weights file, or set "
        "MODEL.DENSECAP.DETECTOR.NAME to another detector, such as facebook/detr-resnet-50."
    )
    try:
        missing = load_detectron2_weights(model, local_path(weights))
    except DenseCapError as error:
        raise DenseCapError(f"{error} {fix}") from error
    if missing:
        raise DenseCapError(f"{weights} lacks {len(missing)} of the detector's tensors. {fix}")
