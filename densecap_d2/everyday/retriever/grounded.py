"""Scoring regions against any phrase, with the help of the open-vocabulary detector."""

from torch import Tensor

from ...modeling.decoders.base import Candidates
from ..finder.base import Found
from ..finder.grounded_namer import GroundedNamer
from .phrases import Thing
from .siglip import Retriever, Summary, embed_text


class GroundedRetriever(Retriever):
    """Scores regions against a search query with both SigLIP and OWL-ViT.

    SigLIP mainly decides whether an image shows the queried object, and OWL-ViT which box it is in.
    """

    namer: GroundedNamer

    def summarise(
        self, found: Found, embeddings: Tensor, colours: Tensor, offsets: Tensor
    ) -> Summary:
        assert found.naming is not None
        summary = super().summarise(found, embeddings, colours, offsets)
        return summary._replace(
            # A region's score already includes its name's probability, which must not count twice.
            chances=summary.chances / found.naming.certainty[:, None],
            detected=found.evidence.detected.embedding,
            best_logit=self.namer.detector_logits(found.evidence).amax(dim=1),
        )

    def _by_name(self, candidates: Candidates, name: int) -> Tensor:
        """Penalise boxes whose detector logit for the name is far below the image's best logit."""
        regions, queries = candidates.regions, self.namer.queries
        lead = regions.detected @ queries[name] - _best_in_picture(candidates, regions.best_logit)
        doubt = self.options.DETECTOR_WEIGHT * (lead + 0.5).clamp(max=0)
        return super()._by_name(candidates, name) + doubt

    def _by_text(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Return scores (R,): the image's match to the phrase, lowered for its worse boxes."""
        regions, queries, options = candidates.regions, self.namer.queries, self.options
        if thing.is_bare or thing.name in self.lexicon.taught:
            query = queries[thing.name]
        else:
            query = embed_text(self.namer.owl, thing.text, queries.device)
        logits, fit = regions.detected @ query, self._fit(candidates, thing)
        log_scores = candidates.scores.clamp(min=1e-30).log()

        by_siglip = _best_in_picture(candidates, fit + log_scores / 2)
        by_detector = _best_in_picture(candidates, logits - regions.best_logit)
        is_there = by_siglip + options.DETECTOR_WEIGHT * by_detector + options.TEXT_BIAS
        where = logits + options.PLACE_BY_SIGLIP * fit + options.PLACE_BY_SCORE * log_scores
        return is_there + options.PLACE_WEIGHT * (where - _best_in_picture(candidates, where))


def _best_in_picture(candidates: Candidates, values: Tensor) -> Tensor:
    """Give each candidate the highest of the values (R,) in its picture."""
    pictures = candidates.pictures
    return values.scatter_reduce(0, pictures, values, "amax", include_self=False)[pictures]
