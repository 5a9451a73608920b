"""Scoring regions against any phrase, with the help of the open-vocabulary detector."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ...detectors.owlvit import OwlNetwork
from ...extras import Extras
from .. import RegionCodes
from ..base import Candidates
from ..naming.retrieval import Retriever, Thing


class GroundedRetriever(Retriever):
    """Scores regions against a search query with both SigLIP and OWL-ViT.

    SigLIP mainly decides whether an image shows the queried object, and OWL-ViT which box it is in.
    """

    decoder: Any

    def summarise(self, regions: RegionCodes) -> Extras:
        summary, extras = super().summarise(regions), regions.extras
        # A region's score already includes its name's probability, which must not count twice.
        summary.chances = summary.chances / extras.certainty[:, None]
        best_logit = self.decoder.namer.evidence(regions).amax(dim=1)
        return summary.adding(detected=extras.detected, best_logit=best_logit)

    def _by_name(self, candidates: Candidates, name: int) -> Tensor:
        """Penalise boxes whose detector logit for the name is far below the image's best logit."""
        extras, queries = candidates.regions.extras, self.decoder.namer.queries
        lead = extras.detected @ queries[name] - _best_in_picture(candidates, extras.best_logit)
        doubt = self.options.DETECTOR_WEIGHT * (lead + 0.5).clamp(max=0)
        return super()._by_name(candidates, name) + doubt

    def _by_text(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Return scores (R,): the image's match to the phrase, lowered for its worse boxes."""
        extras, queries, options = (
            candidates.regions.extras,
            self.decoder.namer.queries,
            self.options,
        )
        if thing.is_bare or thing.name in self.decoder.taught:
            query = queries[thing.name]
        else:
            query = _embed_text(self.decoder.detector, thing.text, queries.device)
        logits, fit = extras.detected @ query, self._fit(candidates, thing)
        log_scores = candidates.scores.clamp(min=1e-30).log()

        by_siglip = _best_in_picture(candidates, fit + log_scores / 2)
        by_detector = _best_in_picture(candidates, logits - extras.best_logit)
        is_there = by_siglip + options.DETECTOR_WEIGHT * by_detector + options.TEXT_BIAS
        where = logits + options.PLACE_BY_SIGLIP * fit + options.PLACE_BY_SCORE * log_scores
        return is_there + options.PLACE_WEIGHT * (where - _best_in_picture(candidates, where))


def _best_in_picture(candidates: Candidates, values: Tensor) -> Tensor:
    """Give each candidate the highest of the values (R,) in its picture."""
    pictures = candidates.pictures
    return values.scatter_reduce(0, pictures, values, "amax", include_self=False)[pictures]


@lru_cache(maxsize=8)
def _embed_text(detector: OwlNetwork, text: str, device: torch.device) -> Tensor:
    return detector.embed_texts([text], device)[0]
