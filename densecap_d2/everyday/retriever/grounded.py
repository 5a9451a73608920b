"""Finding one thing among stored regions, with the help of the open-vocabulary detector."""

import torch
from torch import Tensor

from ...modeling.decoders.base import Candidates
from ..finder.base import Found
from ..finder.grounded_namer import GroundedNamer
from ..geometry import containment
from .phrases import Thing
from .siglip import Summary, ThingScorer, best_in_picture, embed_text, log

_INSIDE = 0.6  # A detection is inside a box if this share of it is.
_ABSENT = -20.0  # The logit of a name where there is no detection.


class GroundedThingScorer(ThingScorer):
    """Scores regions against a thing with both SigLIP and OWL-ViT.

    SigLIP mainly decides whether an image shows the queried object, and OWL-ViT which box it is in.
    """

    namer: GroundedNamer

    def summarise(
        self, found: Found, embeddings: Tensor, colours: Tensor, offsets: Tensor
    ) -> Summary:
        assert found.naming is not None
        summary = super().summarise(found, embeddings, colours, offsets)
        detected = found.evidence.detected.embedding
        scale = detected.abs().amax(dim=1, keepdim=True).clamp(min=1e-6) / 127
        return summary._replace(
            # A region's score already includes its name's probability, which must not count twice.
            chances=summary.chances / found.naming.certainty[:, None],
            detected=(detected / scale).round().to(torch.int8),
            detected_scale=scale,
            best_logit=self.namer.detector_logits(found.evidence).amax(dim=1),
        )

    def add_contents(
        self, summary: Summary, found: Found, image_index: Tensor, detections: list
    ) -> Summary:
        """List the names detected inside each box, since few hats or ties are regions."""
        queries, kinds = self.namer.queries, self.namer.kind_of_name
        best = queries.new_full([len(image_index), len(queries)], _ABSENT)
        for image in image_index.unique().tolist():
            seen, rows = detections[image], (image_index == image).nonzero().squeeze(1)
            with torch.autocast(queries.device.type, enabled=False):
                logits = seen.embeddings.float() @ queries.T
            logits = logits.scatter_reduce(1, kinds.expand_as(logits), logits, "amax")
            logits += self.options.CONTENTS_RIVAL * (logits - logits.amax(dim=1, keepdim=True))
            are_inside = containment(found.boxes[rows], seen.pred_boxes.tensor)[1] > _INSIDE
            for row, inside in zip(rows, are_inside, strict=True):
                if inside.any():
                    best[row] = logits[inside].amax(dim=0)
        logits, names = best.topk(min(self.options.CONTENTS_KEPT, len(queries)))
        return summary._replace(contents=names, content_logits=logits)

    def contains(self, regions: Summary, name: int) -> Tensor:
        logits = regions.content_logits.masked_fill(regions.contents != name, _ABSENT).amax(dim=1)
        return self._chance_of_content(logits)

    def contained(self, regions: Summary, least: float) -> set[int]:
        are_likely = self._chance_of_content(regions.content_logits) > least
        return set(regions.contents[are_likely].tolist())

    def _chance_of_content(self, logits: Tensor) -> Tensor:
        return (self.options.CONTENTS_SCALE * logits + self.options.CONTENTS_BIAS).sigmoid()

    def _by_name(self, candidates: Candidates, name: int) -> Tensor:
        """Penalise boxes whose detector logit for the name is far below the image's best logit."""
        regions, queries = candidates.regions, self.namer.queries
        lead = _logits(regions, queries[name]) - best_in_picture(candidates, regions.best_logit)
        doubt = self.options.DETECTOR_WEIGHT * (lead + 0.5).clamp(max=0)
        return super()._by_name(candidates, name) * doubt.exp()

    def _by_text(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Return logits (R,): the image's match to the thing, lowered for its worse boxes."""
        regions, queries, options = candidates.regions, self.namer.queries, self.options
        if thing.name is None:
            query = embed_text(self.namer.owl, thing.text, queries.device)
        else:
            query = queries[thing.name]
        logits, fit = _logits(regions, query), self.fit(regions, self.vector_of(thing))
        log_scores = log(candidates.scores)

        by_siglip = best_in_picture(candidates, fit + log_scores / 2)
        by_detector = best_in_picture(candidates, logits - regions.best_logit)
        is_there = by_siglip + options.DETECTOR_WEIGHT * by_detector + options.TEXT_BIAS
        where = logits + options.PLACE_BY_SIGLIP * fit + options.PLACE_BY_SCORE * log_scores
        return is_there + options.PLACE_WEIGHT * (where - best_in_picture(candidates, where))


def _logits(regions: Summary, query: Tensor) -> Tensor:
    """Return the detector's logits (R,) for a text's embedding (E,)."""
    return (regions.detected.float() @ query) * regions.detected_scale[:, 0]
