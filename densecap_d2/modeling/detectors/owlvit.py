"""OWL-ViT (Minderer et al., 2022), an open-vocabulary detector that takes text queries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import nms
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area, box_convert
from tqdm import tqdm

from ...checkpoint.hub import load_pretrained
from ...errors import DenseCapError
from ..backbones.feature_cache import CachedNetwork
from ..precision import frozen_dtype
from .base import Detector

NAME = "google/owlvit-base-patch32"
_OPTION = "MODEL.DENSECAP.DETECTOR.NAME"
# CLIP's normalisation of RGB, which every OWL-ViT has.
_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_TEXTS_AT_ONCE = 64


@dataclass(frozen=True)
class OwlNetwork:
    """Wraps the pretrained OWL-ViT, which is loaded on first use.

    It predicts a fixed number J of boxes per image, each with an embedding of E values. The dot
    product of a box's embedding and a text's is the logit that the box shows the named object.
    """

    name: str
    revision: str
    bfloat16: bool

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "OwlNetwork":
        options = cfg.MODEL.DENSECAP.DETECTOR
        return _shared(cls(options.NAME, options.REVISION, options.BFLOAT16))

    @cached_property
    def width(self) -> int:
        """E: the size of the network's own embeddings, and one more value for a box's bias."""
        return 1 + (512 if self.name == NAME else self._config.text_config.hidden_size)

    @torch.no_grad()
    def embed_image(self, image: Tensor) -> dict[str, Tensor]:
        """Find the boxes of one image, which is stretched to the network's own square size.

        Args:
            image: (1, 3, H, W), in RGB from 0 to 255.

        Returns:
            "boxes" (1, J, 4) as fractions of the image's sides, and their "embeddings" (1, J, E).
        """
        net = self._on(image.device)
        size = [net.config.vision_config.image_size] * 2
        pixels = F.interpolate(image.float(), size, mode="bicubic", antialias=True).clamp(0, 255)
        mean, std = (255 * pixels.new_tensor(values).view(3, 1, 1) for values in (_MEAN, _STD))
        grid = net.image_embedder((pixels - mean) / std)[0].float()
        patches, head = grid.flatten(1, 2), net.class_head
        boxes = box_convert(net.box_predictor(patches, grid), "cxcywh", "xyxy").clamp(0, 1)
        directions = F.normalize(head.dense0(patches), dim=2)
        scales = F.elu(head.logit_scale(patches)) + 1
        embeddings = torch.cat([directions, head.logit_shift(patches)], dim=2) * scales
        return {"boxes": boxes, "embeddings": embeddings}

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """Return the embeddings (len(texts), E) of phrases such as "a dog"."""
        net, vectors = self._on(device).owlvit, []
        length = net.config.text_config.max_position_embeddings
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        for start in tqdm(starts, "Embedding names", delay=5, unit_scale=_TEXTS_AT_ONCE):
            prompts = [f"a photo of {text}" for text in texts[start : start + _TEXTS_AT_ONCE]]
            tokens = self._tokenizer(
                prompts, padding=True, truncation=True, max_length=length, return_tensors="pt"
            )
            vectors.append(net.text_projection(net.text_model(**tokens.to(device)).pooler_output))
        return F.pad(F.normalize(torch.cat(vectors).float()), (0, 1), value=1)

    def head_weights(self) -> dict[str, Tensor]:
        """Return the class head's weights, which the feature cache hashes to identify the model."""
        return self.net.class_head.state_dict()

    def _on(self, device: torch.device) -> Any:
        """Return the network on the device. Its heads stay in float32, so boxes are not rounded."""
        self.net.to(device).owlvit.vision_model.to(frozen_dtype(device, self.bfloat16))
        return self.net

    @cached_property
    @torch.inference_mode(False)
    def net(self) -> Any:
        options = {"config": self._config, "dtype": torch.float}
        net = self._load("OwlViTForObjectDetection", **options).eval().requires_grad_(False)
        net.owlvit.vision_model.register_forward_pre_hook(_to_own_dtype, with_kwargs=True)
        net.layer_norm.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        return net

    @cached_property
    def _config(self) -> Any:
        config = self._load("AutoConfig")
        if config.model_type != "owlvit":
            raise DenseCapError(
                f"{self.name} is no OWL-ViT, which MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY asks "
                f"for. Set {_OPTION} to one such as {NAME}."
            )
        return config

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    def _load(self, kind: str, **options: Any) -> Any:
        return load_pretrained(kind, self.name, _OPTION, self.revision, **options)


@cache
def _shared(network: OwlNetwork) -> OwlNetwork:
    """Return one shared instance for equal settings, so that the weights are loaded only once."""
    return network


def _to_own_dtype(module: Any, inputs: tuple, named: dict[str, Any]) -> tuple[tuple, dict]:
    return inputs, named | {"pixel_values": named["pixel_values"].to(module.dtype)}


@dataclass
class OwlViT(Detector):
    """Scores each of OWL-ViT's boxes by its best-matching class name and by its area.

    config.py explains the options, under MODEL.DENSECAP.DETECTOR.
    """

    network: OwlNetwork
    proposals: int
    nms_thresh: float
    size_exponent: float

    gives_features = True

    def __post_init__(self) -> None:
        self.embed_image: Callable[..., dict[str, Tensor]] = self.network.embed_image

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "OwlViT":
        options = cfg.MODEL.DENSECAP.DETECTOR
        network = OwlNetwork.from_config(cfg)
        return cls(network, options.PROPOSALS, options.NMS_THRESH, options.SIZE_EXPONENT)

    @torch.no_grad()
    def detect(
        self, images: Sequence[Tensor], queries: Tensor | None, keys: Sequence[str] = ()
    ) -> list[Instances]:
        """Detect objects by their similarity to the text queries.

        Args:
            images: each (3, H, W), in BGR from 0 to 255.
            queries: (names, E), the text embeddings of the class names. They are required.
            keys: if results are cached, a hash that identifies each image.

        Returns:
            All J boxes of each image, best first, with `pred_boxes`, `scores`, `embeddings` (J, E)
            and `logits` (J,), the maximum over the queries. A box that NMS suppresses gets a score
            of 0 but is kept, since the region encoder still uses its embedding.
        """
        if queries is None:
            raise DenseCapError(
                "An open-vocabulary detector needs the names of a GroundedDecoder. Start from the "
                "config cocg_siglip, or set MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY False."
            )
        pictures = [image.flip(0)[None] for image in images]
        if keys and self.is_cached:
            found = map(self.embed_image, pictures, keys)
        else:
            found = map(self.embed_image, pictures)
        return [self._rank(own, image, queries) for own, image in zip(found, images, strict=True)]

    def features(self, detections: Sequence[Any]) -> dict[str, Tensor]:
        """Stack the detections of N images for the ROI head.

        Returns:
            "detector_boxes" (N, J, 4), "detector_logits" (N, J) and "detector_embeddings"
            (N, J, E), each in the order of `detect`.
        """
        return {
            "detector_boxes": torch.stack([found.pred_boxes.tensor for found in detections]),
            "detector_logits": torch.stack([found.logits for found in detections]),
            "detector_embeddings": torch.stack([found.embeddings for found in detections]),
        }

    def use_cache(self, folder: Path) -> None:
        network = self.network
        identity = repr(network), network.head_weights()
        cache = CachedNetwork(network.embed_image, folder, *identity, exact=["boxes"])
        self.embed_image, self.is_cached = cache.fetch, True

    def _rank(self, found: dict[str, Tensor], image: Tensor, queries: Tensor) -> Instances:
        boxes, embeddings = found["boxes"][0], found["embeddings"][0]
        logits = (embeddings @ queries.T).amax(dim=1)
        scores = logits.sigmoid() * box_area(boxes) ** self.size_exponent
        kept = nms(boxes, scores, self.nms_thresh)
        scores = torch.zeros_like(scores).scatter(0, kept, scores[kept])
        order = scores.argsort(descending=True)
        height, width = image.shape[1:]
        return Instances(
            (height, width),
            pred_boxes=Boxes(boxes[order] * boxes.new_tensor([width, height, width, height])),
            scores=scores[order],
            logits=logits[order],
            embeddings=embeddings[order],
        )
