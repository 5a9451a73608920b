"""The retriever of the `general` model, which goes by class names and SigLIP's text tower."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ...errors import DenseCapError
from ...modeling.decoders.base import Candidates
from ...structures import TOKENIZERS
from ..finder.base import Found
from ..finder.namer import Namer
from ..lexicon import COLOURS
from ..networks.siglip import LOGIT_SCALE
from .phrases import Thing, first_thing

_HAVING = ("dressed", "in", "wearing", "with")


class Summary(NamedTuple):
    """What is stored of R regions, to score them against any phrase. M is SEARCH.NAMES_KEPT."""

    embedding: Tensor  # (R, C): SigLIP's embedding, blended with that of the whole picture
    rivals: Tensor  # (R, 1): the log-sum-exp of SigLIP's logits over all names
    names: Tensor  # (R, M): the region's most probable names
    chances: Tensor  # (R, M): those names' probabilities
    colours: Tensor  # (R, colours): the logit of each word in COLOURS, or (R, 0) if there are none
    offsets: Tensor  # (R, 4): the box offsets
    # Only a model with an open-vocabulary detector has these.
    detected: Any = None  # (R, E): the mean embedding of the detections at the region
    best_logit: Any = None  # (R,): the detector's highest logit for any name


class Retriever:
    """Scores how well regions match a phrase, by their class names and by SigLIP's text tower.

    The predicted class names find common objects, which SigLIP's embeddings separate poorly. The
    text tower handles any words. The rest of the phrase, such as "red" in "a red car", then ranks
    the regions of the matching class.
    """

    searches_whole_pictures = True

    def __init__(self, namer: Namer, options: CfgNode) -> None:
        """Use the namer's names and embeddings. `options` is the config's MODEL.DENSECAP.SEARCH."""
        self.namer, self.lexicon, self.options = namer, namer.lexicon, options

    def summarise(
        self, found: Found, embeddings: Tensor, colours: Tensor, offsets: Tensor
    ) -> Summary:
        """Compute all that `score_hits` needs of R regions and that does not depend on the phrase.

        Args:
            found: the finder's result for the regions.
            embeddings: (R, C), their SigLIP embeddings.
            colours, offsets: the fields of `Summary` with these names.
        """
        blended = embeddings.lerp(found.evidence.appearance.picture, self.options.PICTURE_SHARE)
        probabilities = self.namer.probabilities(found.evidence, embeddings)
        chances, names = probabilities.topk(min(self.options.NAMES_KEPT, probabilities.shape[1]))
        return Summary(blended, self.namer.rivals(blended), names, chances, colours, offsets)

    def read_query(self, text: str) -> str:
        """Return the phrase as it is, since any words will do. Raise if it has none."""
        if not TOKENIZERS["unicode"](text):
            raise DenseCapError(f'{text!r} has no words. Search for a phrase such as "a red car".')
        return text

    def score_hits(self, candidates: Candidates, text: str, floor: float) -> tuple[Tensor, Tensor]:
        """Score R regions against a phrase. `floor` is ignored.

        Returns:
            The scores (R,) on a log scale, where above 0 is a match, and confidences from 0 to 1.
        """
        scores = self._score(candidates, text)
        return scores, (scores + math.log(self.options.LEAST_CHANCE)).sigmoid()

    def offsets_for(self, regions: Summary, texts: list[str]) -> Tensor:
        """Return the stored box offsets (R, 4), which do not depend on the phrase."""
        return regions.offsets

    def _score(self, candidates: Candidates, text: str) -> Tensor:
        words = ["gray" if word == "grey" else word for word in TOKENIZERS["unicode"](text)]
        thing, rest = first_thing(words, self.lexicon)
        if thing.name is None:
            return self._by_text(candidates, thing._replace(text=text))
        scores = self._of_thing(candidates, thing)
        if rest:
            scores = scores + self._detail(candidates, text, thing)
        # Colours count only before the name or in a clause like "wearing red", since only those lie
        # in the box. The name's last word is skipped, because "orange" may be the fruit.
        own_words = [*thing.text.split()[:-1], *(rest if set(rest[:1]) & set(_HAVING) else ())]
        return scores + self._of_colours(candidates, own_words)

    def _of_thing(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Score (R,) a noun phrase by its class name and by its text, and take the maximum."""
        assert thing.name is not None
        by_name = self._by_name(candidates, thing.name)
        if not thing.is_bare:
            bare = Thing(f"a {self.lexicon.names.names[thing.name]}", thing.name, True)
            by_name = by_name + self._detail(candidates, thing.text, bare)
        return by_name.maximum(self._by_text(candidates, thing))

    def _by_name(self, candidates: Candidates, name: int) -> Tensor:
        """Return ln(p / LEAST_CHANCE) (R,), where p is a box's score times this class's chance."""
        regions, kinds = candidates.regions, self.namer.kind_of_name

        def chance(is_meant: Tensor) -> Tensor:
            return (regions.chances * is_meant).sum(dim=1)

        kind = kinds[name]
        meant = chance(kinds[regions.names] == kind)
        if kind != name:
            # A region classified as "person" may well be a man, so the group's general name counts
            # only a little against a specific one.
            closer = meant - (1 - self.options.KIND_SHARE) * chance(regions.names == kind)
            meant = meant * chance(regions.names == name) / closer.clamp(min=1e-6)
        return (candidates.scores * meant / self.options.LEAST_CHANCE).clamp(min=1e-30).log()

    def _by_text(self, candidates: Candidates, thing: Thing) -> Tensor:
        return candidates.scores.clamp(min=1e-30).log() + self._fit(candidates, thing)

    def _fit(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Return SigLIP's logits (R,) for the phrase, lowered where any class matches well."""
        regions = candidates.regions
        fit = self.namer.fit(regions.embedding, self._embed(thing)[None])
        return (fit - self.options.RIVALS_SHARE * regions.rivals)[:, 0]

    def _detail(self, candidates: Candidates, text: str, thing: Thing) -> Tensor:
        """Return the log-probability (R,) that the details that `text` adds to `thing` are true."""
        added = self._embed(thing._replace(text=text, is_bare=False)) - self._embed(thing)
        embeddings = candidates.regions.embedding
        lead = LOGIT_SCALE * (embeddings @ added - self.namer.centre @ added)
        return F.logsigmoid(self.options.DETAIL_WEIGHT * lead + self.options.DETAIL_BIAS)

    def _of_colours(self, candidates: Candidates, words: list[str]) -> Tensor | float:
        """Return the mean log-probability (R,) of the colours in `words`, or 0 without any."""
        logits = candidates.regions.colours
        columns = [COLOURS.index(word) for word in words if word in COLOURS[: logits.shape[1]]]
        if not columns:
            return 0.0
        logits = self.options.COLOUR_WEIGHT * logits[:, columns] + self.options.COLOUR_BIAS
        return F.logsigmoid(logits).mean(dim=1)

    def _embed(self, thing: Thing) -> Tensor:
        """Return the phrase's SigLIP text embedding (C,), or the stored one for a bare name.

        If fine-tuning added the phrase's name, the result is shifted by the difference between the
        name's learned embedding and its text embedding.
        """
        siglip, vectors = self.namer.siglip, self.namer.vectors
        if thing.is_bare:
            return vectors[thing.name]
        query = embed_text(siglip, thing.text, vectors.device)
        if thing.name in self.lexicon.taught:
            as_read = embed_text(siglip, f"a {self.lexicon.names.names[thing.name]}", query.device)
            query = F.normalize(query - as_read + vectors[thing.name], dim=0)
        return query


@lru_cache(maxsize=16)
def embed_text(network: Any, text: str, device: torch.device) -> Tensor:
    """Return a text's embedding by `Siglip` or `OwlNetwork`. A search asks for it many times."""
    return network.embed_texts([text], device)[0]
