"""The interface of the frozen object detector."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor


class Detector:
    """A pretrained detector. It is not an `nn.Module`, so it is neither trained nor saved."""

    # How many of its boxes join the RPN's proposals.
    proposals: int
    # Whether the model needs all of an image's detections, even if its objects are given.
    always_runs = False
    # Whether it can be part of an ONNX graph.
    is_traceable = False
    # Whether `use_cache` has taken effect.
    is_cached = False

    def detect(self, images: Sequence[Tensor], keys: Sequence[str] = ()) -> list[Instances]:
        """Find the objects in a batch of images.

        Args:
            images: each (3, H, W), in BGR from 0 to 255, on the model's device.
            keys: if results are cached, a hash that identifies each image.

        Returns:
            Each image's objects with `pred_boxes` and `scores`, sorted by score, best first.
        """
        raise NotImplementedError

    def use_cache(self, folder: Path) -> None:
        """Keep results in this folder from now on, if the detector runs at every training step."""

    def add_proposals(self, proposals: Instances, detections: Any) -> Instances:
        """Prepend the first `self.proposals` detections of one image to its RPN proposals."""
        boxes = detections.pred_boxes.tensor[: self.proposals]
        logits = detections.scores[: self.proposals].clamp(1e-6, 1 - 1e-6).logit()
        return Instances(
            proposals.image_size,
            proposal_boxes=Boxes(torch.cat([boxes, proposals.proposal_boxes.tensor])),
            objectness_logits=torch.cat([logits, proposals.objectness_logits.float()]),
        )
