"""OWL-ViT as a model's detector, which looks for all of the model's class names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.layers import nms
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_area

from ...modeling.backbones.feature_cache import CachedNetwork
from ...modeling.detectors import Detector
from ..networks.owlvit import OwlNetwork


@dataclass
class OwlViT(Detector):
    """Scores each of OWL-ViT's boxes by its best-matching class name and by its area.

    The numeric fields are the keys of MODEL.DENSECAP.DETECTOR.
    """

    network: OwlNetwork
    queries: Callable[[], Tensor]  # Returns the text embeddings (names, E) of the class names.
    proposals: int
    nms_thresh: float
    size_exponent: float

    always_runs = is_traceable = True

    def __post_init__(self) -> None:
        self.embed_image: Callable[..., dict[str, Tensor]] = self.network.embed_image

    @classmethod
    def from_config(cls, cfg: CfgNode, queries: Callable[[], Tensor]) -> "OwlViT":
        options = cfg.MODEL.DENSECAP.DETECTOR
        network = OwlNetwork.from_config(cfg)
        return cls(network, queries, options.PROPOSALS, options.NMS_THRESH, options.SIZE_EXPONENT)

    @torch.no_grad()
    def detect(self, images: Sequence[Tensor], keys: Sequence[str] = ()) -> list[Instances]:
        """Detect objects by their similarity to the text queries.

        Args:
            images: each (3, H, W), in BGR from 0 to 255.
            keys: if results are cached, a hash that identifies each image.

        Returns:
            All J boxes of each image, best first, with `pred_boxes`, `scores`, `embeddings` (J, E)
            and `logits` (J,), the maximum over the queries. A box that NMS suppresses gets a score
            of 0 but is kept, since the finder still uses its embedding.
        """
        queries = self.queries()
        pictures = [image.flip(0)[None] for image in images]
        if keys and self.is_cached:
            found = map(self.embed_image, pictures, keys)
        else:
            found = map(self.embed_image, pictures)
        return [self._rank(own, image, queries) for own, image in zip(found, images, strict=True)]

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
