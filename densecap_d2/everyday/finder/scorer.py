"""Scores the probability that a box covers an object and that its predicted class is right."""

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ..geometry import containment
from .grounded_namer import GroundedNamer, unit_variance
from .pooling import Evidence

CUES = 13
_HIDDEN = 64


class NamedScorer(nn.Module):
    """Scores a classified region from its features and from SigLIP's and OWL-ViT's confidence."""

    def __init__(self, *, fc_dim: int, detector_width: int) -> None:
        super().__init__()
        look = nn.Linear(fc_dim + detector_width, _HIDDEN)
        self.look = nn.Sequential(nn.Dropout(0.3), look)
        self.cues = nn.Linear(CUES, _HIDDEN)
        self.output = nn.Sequential(
            nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        )
        nn.init.zeros_(look.weight)

    def forward(self, fc7: Tensor, detected: Tensor, cues: Tensor, name_bias: Tensor) -> Tensor:
        """Score R regions whose class names have been predicted.

        Args:
            fc7: (R, F), from the region encoder.
            detected: (R, E), the mean embedding of the detections at each region.
            cues: (R, CUES), the result of `gather_cues`.
            name_bias: (R,), the learned bias of each region's predicted name.

        Returns:
            The scores' logits (R,).
        """
        look = torch.cat([fc7, unit_variance(detected)], dim=1)
        # The visual features are scaled down, so that with few labels they do not swamp the cues.
        hidden = self.cues(cues) + self.look(look) / 8
        return self.output(hidden).squeeze(1).float() + name_bias


@torch.no_grad()
def gather_cues(
    namer: GroundedNamer,
    regions: Evidence,
    embeddings: Tensor,
    names: Tensor,
    certainty: Tensor,
    rivals: Tensor,
) -> Tensor:
    """Collect the scalar features that indicate whether a predicted class name is right.

    Args:
        namer: the classifier that predicted the names.
        regions: the pooled features of R regions.
        embeddings: (R, C), their SigLIP embeddings.
        names: (R,), the indices of the predicted names.
        certainty: (R,), the total probability of each name's kind.
        rivals: (R, 3), the result of `rival_logits`.

    Returns:
        The features (R, CUES), each scaled to a magnitude of about 1.
    """
    appearance, chosen = regions.appearance, names[:, None]
    by_detector = namer.detector_logits(regions)
    own = by_detector.gather(1, chosen)
    by_siglip = [namer.zero_shot(embeddings), namer.zero_shot(appearance.picture)]
    shortfalls = [logits.gather(1, chosen) - logits.amax(1, keepdim=True) for logits in by_siglip]
    cues = [
        2 * certainty[:, None] - 1,
        certainty[:, None].clamp(1e-3, 1 - 1e-3).logit() / 3,
        (own.clamp(min=-10) + 3) / 2,
        (by_detector.amax(dim=1, keepdim=True) + 3) / 2,
        (rivals - own).clamp(-4, 8) / 2,
        8 * (regions.detected.overlap - 0.8),
        appearance.sides.log() + 1.5,
        torch.cat(shortfalls, dim=1) / 5 + 1,
        by_siglip[0].gather(1, chosen) / 5,
    ]
    return torch.cat(cues, dim=1).float()


@torch.no_grad()
def rival_logits(boxes: Boxes, queries: Tensor, detections: Instances, options: CfgNode) -> Tensor:
    """Measure how well the detections of one image match each region's predicted class name.

    A much better match around or inside a region suggests that the region is only a part of an
    object, or a group of objects.

    Args:
        boxes: the R regions of this image.
        queries: (R, E), the detector's text embedding of each region's name.
        detections: the detector's result for this image.
        options: the config's MODEL.DENSECAP.NAMING.

    Returns:
        (R, 3): the name's highest logit in the whole image, its highest among the detections that
        mostly contain the region or lie in it, and the mean logit of the image's best detections.
        The last is a baseline, since all logits are lower in a blurred photo.
    """
    with torch.autocast(boxes.device.type, enabled=False):
        logits = queries @ detections.embeddings.T
    in_other, of_other = containment(boxes.tensor, detections.pred_boxes.tensor)
    nested = logits.masked_fill(in_other.maximum(of_other) < options.NESTED, -20)
    best = detections.logits[: options.BEST_DETECTIONS]
    usual = best.mean().expand(boxes.tensor.shape[0])
    return torch.stack([logits.amax(dim=1), nested.amax(dim=1), usual], dim=1)


def quality(iou: Tensor, limits: tuple[float, float]) -> Tensor:
    """Return the target score of a correctly classified box, a ramp from 0 to 1 over `limits`."""
    low, high = limits
    return ((iou - low) / (high - low)).clamp(0, 1)
