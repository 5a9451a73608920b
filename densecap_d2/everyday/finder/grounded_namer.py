"""Predicts a region's class name from both SigLIP and the open-vocabulary detector."""

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ..lexicon import Lexicon
from ..networks.owlvit import OwlNetwork
from ..networks.siglip import Siglip
from .namer import Namer
from .pooling import Evidence


class GroundedNamer(Namer):
    """Adds the detector's logit for each class name to the learned logit of `Namer`.

    The weights of the two terms are predicted from the box's size and its IoU with the detections.
    The detector's embedding replaces the context vector as an input. A name therefore does not
    depend on the context objects, and the same module can classify those objects too.
    """

    queries: Tensor  # (names, E): each name's embedding for the detector, or zeros until computed

    def __init__(self, cfg: CfgNode, lexicon: Lexicon, siglip: Siglip, owl: OwlNetwork) -> None:
        super().__init__(cfg, lexicon, siglip)
        options, names = cfg.MODEL.DENSECAP, len(lexicon.names)
        self.owl, self.area_power = owl, options.DECODER.ZERO_SHOT_AREA_POWER
        self.register_buffer("queries", torch.zeros(names, owl.width))
        self.detected = nn.Linear(owl.width, options.DIM)
        self.score_bias = nn.Parameter(torch.zeros(names))  # Only the scorer reads it.
        self.trust = nn.Linear(3, 2)
        for parameter in (*self.detected.parameters(), *self.trust.parameters()):
            nn.init.zeros_(parameter)

    def embed_new_names(self) -> None:
        super().embed_new_names()
        self._fill(self.queries, self.owl.embed_texts)

    def best_logits(self, detections: Instances) -> Tensor:
        """Return each name's highest logit (names,) among one image's detections."""
        return (detections.embeddings.float() @ self.queries.T).amax(dim=0)

    def detector_logits(self, regions: Evidence) -> Tensor:
        """Return the detector's logits (R, names), always in float32."""
        with torch.autocast(self.queries.device.type, enabled=False):
            return regions.detected.embedding @ self.queries.T

    def forward(self, regions: Evidence, embeddings: Tensor) -> Tensor:
        """Classify R regions.

        Args:
            regions: the pooled features of the regions.
            embeddings: (R, C), the regions' SigLIP embeddings.

        Returns:
            The logits (R, names), a weighted sum of the learned logits and the detector's.
        """
        context = self.detected(unit_variance(regions.detected.embedding))
        seen = regions._replace(codes=regions.codes._replace(context=context))
        cues = torch.cat([4 * regions.detected.overlap - 3, regions.appearance.sides.log() + 2], 1)
        in_siglip, in_detector = (2 * self.trust(cues).sigmoid()).split(1, dim=1)
        learned = super().forward(seen, embeddings)
        return in_siglip * learned + in_detector * self.detector_logits(regions)

    def zero_shot_share(self, area: Tensor) -> Tensor:
        return self.zero_shot_weight * area**self.area_power

    @torch.no_grad()
    def imprint(self, regions: Evidence, embeddings: Tensor, names: Tensor) -> None:
        """Update the taught names' embeddings as `Namer.imprint` does, and their `queries` too.

        A query moves, in place, towards the queries of the other names that the detector predicts
        for its regions.
        """
        super().imprint(regions, embeddings, names)
        taught = self.lexicon.taught
        for name in set(names.tolist()).intersection(taught):
            logits = self.detector_logits(regions)[names == name]
            logits[:, taught] = -torch.inf
            meaning = (logits.softmax(dim=1) @ self.queries).mean(dim=0)
            moved = self.queries[name].lerp(meaning.float(), self.options.TRAINING.IMPRINT_RATE)
            self.queries[name, :-1] = F.normalize(moved[:-1], dim=0)


def unit_variance(vectors: Tensor) -> Tensor:
    """Scale each row to a mean square of 1."""
    return F.normalize(vectors) * vectors.shape[1] ** 0.5
