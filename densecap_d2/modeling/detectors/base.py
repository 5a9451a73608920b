"""What the model asks of its frozen detector."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor


class Detector:
    """A pretrained detector. It is no module, so it stays out of the optimiser and checkpoints."""

    # How many of its boxes join the RPN's proposals.
    proposals: int
    # Whether the head reads its `features`. It then runs even on images whose objects are given.
    gives_features = False
    # Whether `use_cache` has taken effect.
    is_cached = False

    def detect(
        self, images: Sequence[Tensor], queries: Tensor | None, keys: Sequence[str] = ()
    ) -> list[Instances]:
        """Find the objects in a batch of images.

        Args:
            images: each (3, H, W), in BGR from 0 to 255, on the model's device.
            queries: for an open-vocabulary detector, the embeddings of the names to look for.
            keys: if results are cached, a name for each image's pixels.

        Returns:
            Each image's objects by falling score, with `pred_boxes` and `scores`.
        """
        raise NotImplementedError

    def features(self, detections: Sequence[Any]) -> dict[str, Tensor]:
        """Return what the region encoder may read of the detections, beside the backbone's maps."""
        return {}

    def use_cache(self, folder: Path) -> None:
        """Keep results in this folder from now on, if the detector runs at every training step."""

    def add_proposals(self, proposals: Instances, detections: Any) -> Instances:
        """Return one image's proposals, with the best of its detections in front of them."""
        boxes = detections.pred_boxes.tensor[: self.proposals]
        logits = detections.scores[: self.proposals].clamp(1e-6, 1 - 1e-6).logit()
        return Instances(
            proposals.image_size,
            proposal_boxes=Boxes(torch.cat([boxes, proposals.proposal_boxes.tensor])),
            objectness_logits=torch.cat([logits, proposals.objectness_logits.float()]),
        )
