"""Predicts a region's class name from both SigLIP and the open-vocabulary detector."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import RegionCodes
from ..naming.namer import Namer


class GroundedNamer(Namer):
    """Adds the detector's logit for each class name to the learned logit of `Namer`.

    The weights of the two terms are predicted from the box's size and its IoU with the detections.
    The detector's embedding replaces the context vector as an input. A name therefore does not
    depend on the context objects, and the same module can classify those objects too.
    """

    queries: Tensor  # (names, E): each name's embedding for the detector, or zeros until computed

    def __init__(self, *, detector_width: int, area_power: float, **plain: Any) -> None:
        """
        Args:
            detector_width: E, the size of the detector's embeddings.
            area_power: the weight of SigLIP's zero-shot probabilities is proportional to the
                region's fraction of the image, raised to this power.
            plain: the arguments of `Namer`.
        """
        super().__init__(**plain)
        self.area_power = area_power
        self.register_buffer("queries", torch.zeros(plain["names"], detector_width))
        self.detected = nn.Linear(detector_width, plain["dim"])
        self.score_bias = nn.Parameter(torch.zeros(plain["names"]))  # Only the scorer reads it.
        self.trust = nn.Linear(3, 2)
        for parameter in (*self.detected.parameters(), *self.trust.parameters()):
            nn.init.zeros_(parameter)

    def evidence(self, regions: RegionCodes) -> Tensor:
        """Return the detector's logits (R, names), always in float32."""
        with torch.autocast(self.queries.device.type, enabled=False):
            return regions.extras.detected @ self.queries.T

    def forward(self, regions: RegionCodes, embeddings: Tensor) -> Tensor:
        """Classify R regions.

        Args:
            regions: the encoded regions, with the extras of `GroundedEncoder`.
            embeddings: (R, C), the regions' SigLIP embeddings.

        Returns:
            The logits (R, names), a weighted sum of the learned logits and the detector's.
        """
        extras = regions.extras
        seen = regions._replace(context=self.detected(unit_variance(extras.detected)))
        cues = torch.cat([4 * extras.overlap - 3, extras.sides.log() + 2], dim=1)
        in_siglip, in_detector = (2 * self.trust(cues).sigmoid()).split(1, dim=1)
        return in_siglip * super().forward(seen, embeddings) + in_detector * self.evidence(regions)

    def zero_shot_share(self, area: Tensor) -> Tensor:
        return self.zero_shot_weight * area**self.area_power

    @torch.no_grad()
    def imprint(
        self, regions: RegionCodes, embeddings: Tensor, names: Tensor, taught: list[int]
    ) -> None:
        """Update the `taught` names' embeddings as `Namer.imprint` does, and their `queries` too.

        A query moves, in place, towards the queries of the other names that the detector predicts
        for its regions.
        """
        super().imprint(regions, embeddings, names, taught)
        for name in set(names.tolist()).intersection(taught):
            logits = self.evidence(regions)[names == name]
            logits[:, taught] = -torch.inf
            meaning = (logits.softmax(dim=1) @ self.queries).mean(dim=0)
            moved = self.queries[name].lerp(meaning.float(), self.options.TRAINING.IMPRINT_RATE)
            self.queries[name, :-1] = F.normalize(moved[:-1], dim=0)


def unit_variance(vectors: Tensor) -> Tensor:
    """Scale each row to a mean square of 1."""
    return F.normalize(vectors) * vectors.shape[1] ** 0.5
