"""The chance that a box is on a thing, and that the model has named that thing rightly."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...decoders import RegionCodes
from ...decoders.grounded.namer import GroundedNamer, unit_variance
from ...decoders.grounded.relations import intersections
from ..encoder import Features

CUES = 13
_HIDDEN = 64


class NamedScorer(nn.Module):
    """Scores a region after it is named, from how it looks and how sure the two networks are."""

    def __init__(self, *, fc_dim: int, detector_width: int) -> None:
        super().__init__()
        look = nn.Linear(fc_dim + detector_width, _HIDDEN)
        self.look = nn.Sequential(nn.Dropout(0.3), look)
        self.cues = nn.Linear(CUES, _HIDDEN)
        self.output = nn.Sequential(
            nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        )
        nn.init.zeros_(look.weight)

    def forward(self, regions: RegionCodes, cues: Tensor, name_bias: Tensor) -> Tensor:
        """Return the logits (R,), given what `gather_cues` gave and each name's own bias (R,)."""
        look = torch.cat([regions.fc7, unit_variance(regions.extras.detected)], dim=1)
        hidden = self.cues(cues) + self.look(look) / 8  # Few labels must not drown the cues.
        return self.output(hidden).squeeze(1).float() + name_bias


@torch.no_grad()
def gather_cues(
    namer: GroundedNamer, regions: RegionCodes, names: Tensor, certainty: Tensor, rivals: Tensor
) -> Tensor:
    """Collect the numbers (R, CUES) that tell whether a name is right, each of about unit size.

    Args:
        namer: what chose the names.
        regions: the regions, with their "embedding".
        names: (R,), the chosen names.
        certainty: (R,), the namer's probability for each one's kind.
        rivals: (R, 3), what `rival_logits` gave.
    """
    extras, chosen = regions.extras, names[:, None]
    evidence = namer.evidence(regions)
    own = evidence.gather(1, chosen)
    by_siglip = [namer.zero_shot(extras.embedding), namer.zero_shot(extras.picture)]
    shortfalls = [logits.gather(1, chosen) - logits.amax(1, keepdim=True) for logits in by_siglip]
    cues = [
        2 * certainty[:, None] - 1,
        certainty[:, None].clamp(1e-3, 1 - 1e-3).logit() / 3,
        (own.clamp(min=-10) + 3) / 2,
        (evidence.amax(dim=1, keepdim=True) + 3) / 2,
        (rivals - own).clamp(-4, 8) / 2,
        8 * (extras.overlap - 0.8),
        extras.sides.log() + 1.5,
        torch.cat(shortfalls, dim=1) / 5 + 1,
        by_siglip[0].gather(1, chosen) / 5,
    ]
    return torch.cat(cues, dim=1).float()


@torch.no_grad()
def rival_logits(
    boxes: Tensor, queries: Tensor, features: Features, image: int, options: CfgNode
) -> Tensor:
    """Find how well other boxes of one image fit each region's name.

    A much better one around or inside a region means that the region is only a part, or a group.

    Args:
        boxes, queries: the regions (R, 4), and their names' embeddings (R, E).
        features, image: the detector's features, and the image's place in their batch.
        options: the config's MODEL.DENSECAP.NAMING.

    Returns:
        (R, 3): the name's best logit in the whole image, its best among the nested boxes, and the
        mean logit of the image's best detections. All logits are lower in a blurred photo.
    """
    with torch.autocast(boxes.device.type, enabled=False):
        logits = queries @ features["detector_embeddings"][image].T
    in_other, of_other = intersections(boxes, features["detector_boxes"][image])
    nested = logits.masked_fill(in_other.maximum(of_other) < options.NESTED, -20)
    best = features["detector_logits"][image, : options.BEST_DETECTIONS]
    usual = best.mean().expand(boxes.shape[0])
    return torch.stack([logits.amax(dim=1), nested.amax(dim=1), usual], dim=1)


def quality(iou: Tensor, limits: tuple[float, float]) -> Tensor:
    """Return the target score of a rightly named box, which rises from 0 to 1 between two IoUs."""
    low, high = limits
    return ((iou - low) / (high - low)).clamp(0, 1)
