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
    2. The picture gets a mean of its best box's logit and the logit of the whole scene. The longer
       the phrase, the more the second counts, since a sentence describes a scene.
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
        """Return SigLIP's embedding (C,) of a phrase, without what it denies."""
        if not phrase.is_bare:
            return self._as_caption(phrase.text, phrase.subject, *phrase.others)
        return self.things.vector_of(phrase.subject)

    def share_of_box(self, phrase: Phrase) -> float:
        """Return the weight of a picture's best box in its score. The scene has the rest."""
        if phrase.is_bare:
            return 1.0
        return min(1.0, self.options.SHORT_PHRASE / len(phrase.text.split())) ** 3

    def _score(self, candidates: Candidates, boxes: Neighbours, phrase: Phrase) -> Tensor:
        """Score (R,) what a phrase affirms."""
        if phrase.is_bare:
            return self.things.score(candidates, phrase.subject)
        fit = self.things.fit(candidates.regions, self.embed(phrase))
        by_box = self._by_box(candidates, boxes, phrase, fit)
        in_picture = best = best_in_picture(candidates, by_box)
        if (of_box := self.share_of_box(phrase)) < 1:
            in_picture = self._by_scene(candidates, boxes, phrase, fit).lerp(best, of_box)
        return as_probability(in_picture) * (self.options.BOX_FALL * (by_box - best)).exp()

    def _by_box(
        self, candidates: Candidates, boxes: Neighbours, phrase: Phrase, fit: Tensor
    ) -> Tensor:
        """Return the logit (R,) that each box is the phrase's subject, with all its details.

        `fit` (R,) has SigLIP's logits for the phrase.
        """
        things, options, subject = self.things, self.options, phrase.subject
        match = things.score(candidates, subject)
        if subject.is_qualified:  # The text may find what the classifier names otherwise.
            match = match.maximum(things.score(candidates, Thing(subject.text, None)))
        match = match.maximum(options.WHOLE_PICTURE * boxes.is_whole)
        match = match * things.has_colours(candidates.regions, subject.colours)
        for other in phrase.others:
            has_other = self._has(candidates, boxes, other, subject, options.APART)
            match = match * (has_other + options.UNSEEN)

        names = self.lexicon.names.names
        plain = subject.text if subject.name is None else f"a {names[subject.name]}"
        detail = self.embed(phrase) - self._as_caption(plain, subject)
        logits = log(match) + options.DETAIL_SCALE * things.lead(candidates.regions, detail)
        # SigLIP cannot see a hat on a small figure, so where boxes can vouch for a phrase, they do.
        if phrase.boxes_can_vouch:
            return logits + options.OTHERS_BIAS
        return logits + options.BOX_WEIGHT * boxes.best_part(fit) + options.BOX_BIAS

    def _by_scene(
        self, candidates: Candidates, boxes: Neighbours, phrase: Phrase, fit: Tensor
    ) -> Tensor:
        """Give each box the logit (R,) that the phrase describes its picture."""
        options = self.options
        logits = options.SCENE_WEIGHT * fit[boxes.is_whole][candidates.pictures]
        logits = logits + options.SCENE_BY_REGION * best_in_picture(candidates, fit)
        for thing in (phrase.subject, *phrase.others):
            chances = self.things.score(candidates, thing)
            if thing.name is not None:
                chances = chances.maximum(self.things.contains(candidates.regions, thing.name))
            is_there = best_in_picture(candidates, chances) + options.WHOLE_PICTURE
            logits = logits + options.SCENE_BY_THINGS * log(is_there)
        return logits + options.SCENE_BIAS

    def _as_caption(self, text: str, *things: Thing) -> Tensor:
        """Embed (C,) a text as a photo's caption, since SigLIP matches such a wording best.

        If fine-tuning added the name of one of the text's `things`, the result is shifted by the
        difference between that name's learned embedding and its text embedding.
        """
        vectors, names = self.namer.vectors, self.lexicon.names.names
        query = self.things.embed(f"a photo showing {text}")
        for thing in things:
            if thing.name in self.lexicon.taught:
                query = query + vectors[thing.name] - self.things.embed(f"a {names[thing.name]}")
        return F.normalize(query, dim=0)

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
