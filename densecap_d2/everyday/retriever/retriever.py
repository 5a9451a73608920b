"""Scoring stored regions against a whole phrase."""

from torch import Tensor
from torch.nn import functional as F

from ...modeling.decoders.base import Candidates
from .neighbours import Neighbours
from .phrases import Phrase, Thing, parse
from .siglip import BORDERLINE, Summary, ThingScorer, as_probability, best_in_picture, log


class Retriever:
    """Scores how well regions match a phrase, from 0 to 1.

    A name alone is scored by `things`. Any other phrase is scored in three steps:

    1. Each box gets the product of the probabilities that it is the subject, that it has the
       colours, and that each other thing is at it. SigLIP then checks the phrase's words.
    2. The picture gets a mean of its best box's logit and SigLIP's logit for the whole picture. The
       longer the phrase, the more the second counts, since a sentence describes a scene.
    3. The best box gets the picture's score, and the others get less.

    A picture's scores never depend on the other pictures.
    """

    searches_whole_pictures = True
    has_log_scores = False

    def __init__(self, things: ThingScorer) -> None:
        self.things, self.namer, self.options = things, things.namer, things.options
        self.lexicon = things.namer.lexicon

    def read_query(self, text: str) -> str:
        """Return the phrase as it is, since any words will do. Raise if it asks for nothing."""
        parse(text, self.lexicon)
        return text

    def score_hits(self, candidates: Candidates, text: str, floor: float) -> tuple[Tensor, Tensor]:
        """Return the scores (R,) twice, since they are confidences too. `floor` is unused."""
        phrase, boxes = parse(text, self.lexicon), Neighbours(candidates)
        scores = self._score(candidates, boxes, phrase)
        for denied in phrase.denied:
            scores = scores * self._is_false(candidates, boxes, denied)
        return scores, scores

    def offsets_for(self, regions: Summary, texts: list[str]) -> Tensor:
        """Return the stored box offsets (R, 4), which do not depend on the phrase."""
        return regions.offsets

    def embed(self, phrase: Phrase) -> Tensor:
        """Return SigLIP's embedding (C,) of a phrase, without what it denies.

        If fine-tuning added a name in the phrase, the result is shifted by the difference between
        that name's learned embedding and its text embedding.
        """
        vectors, names = self.namer.vectors, self.lexicon.names.names
        if phrase.is_bare and phrase.subject.name is not None:
            return vectors[phrase.subject.name]
        query = self.things.embed(phrase.text)
        for thing in (phrase.subject, *phrase.others):
            if thing.name in self.lexicon.taught:
                query = query + vectors[thing.name] - self.things.embed(f"a {names[thing.name]}")
        return F.normalize(query, dim=0)

    def share_of_box(self, phrase: Phrase) -> float:
        """Return the weight of a picture's best box in its score. The scene has the rest."""
        return min(1.0, self.options.SHORT_PHRASE / len(phrase.text.split())) ** 2

    def _score(self, candidates: Candidates, boxes: Neighbours, phrase: Phrase) -> Tensor:
        """Score (R,) what a phrase affirms."""
        options, regions, subject = self.options, candidates.regions, phrase.subject
        match = self.things.score(candidates, subject)
        if phrase.is_bare:
            return match
        if subject.is_qualified:  # The text may find what the classifier names otherwise.
            match = match.maximum(self.things.score(candidates, Thing(subject.text, None)))
        match = match.maximum(options.WHOLE_PICTURE * boxes.is_whole)
        match = match * self.things.has_colours(regions, subject.colours)
        for other in phrase.others:
            match = match * (
                self._has(candidates, boxes, other, subject, options.APART) + options.UNSEEN
            )

        query = self.embed(phrase)
        fit = self.things.fit(regions, query)
        by_box = log(match) + options.DETAIL_SCALE * self.things.lead(regions, query, subject)
        # SigLIP cannot see a hat on a small figure, so where boxes can vouch for a phrase, they do.
        by_box += (
            options.OTHERS_BIAS if phrase.others else options.BOX_WEIGHT * boxes.best_part(fit)
        )
        best = best_in_picture(candidates, by_box)

        by_scene = options.SCENE_WEIGHT * fit[boxes.is_whole][candidates.pictures]
        in_picture = as_probability(by_scene.lerp(best, self.share_of_box(phrase)))
        return in_picture * (options.BOX_FALL * (by_box - best)).exp()

    def _is_false(self, candidates: Candidates, boxes: Neighbours, denied: Phrase) -> Tensor:
        """Return 1 (R,) for a region that the phrase does not fit, down to 0 where it is a hit."""
        # A hit may be on another box around the same thing.
        is_true = boxes.best_nearby(self._score(candidates, boxes, denied))
        for other in denied.others[-1:]:
            is_true = is_true.maximum(self._has(candidates, boxes, other, denied.subject))
        return (1 - is_true / BORDERLINE).clamp(min=0)

    def _has(
        self,
        candidates: Candidates,
        boxes: Neighbours,
        other: Thing,
        subject: Thing,
        apart: float = 0.0,
    ) -> Tensor:
        """Return the probability (R,) that the other thing is in or beside each box.

        `apart` is as in `Neighbours.best_nearby`.
        """
        things, kinds = self.things, self.lexicon.kind_ids
        has_colours = things.has_colours(candidates.regions, other.colours)
        scores = things.score(candidates, other) * has_colours
        if other.name is None:
            return boxes.best_nearby(scores, apart)
        # A dress may share the woman's box, but in "a woman with a child" each needs their own.
        if subject.name is not None and kinds[subject.name] == kinds[other.name]:
            return boxes.best_nearby(scores, apart, elsewhere=True)
        # A shirt without a box of its own is taken to have the colour of the box around it.
        inside = things.contains(candidates.regions, other.name) * has_colours
        return inside.maximum(boxes.best_nearby(scores, apart))
