"""Scores regions against a search query, for `NamingDecoder`."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ....structures import TOKENIZERS
from ...extras import Extras
from .. import RegionCodes
from ..base import Candidates
from .siglip import LOGIT_SCALE, Siglip

if TYPE_CHECKING:
    from .decoder import NamingDecoder

COLOURS = "black blue brown gray green orange pink purple red white yellow".split()  # noqa: SIM905
_HAVING = ("dressed", "in", "wearing", "with")
_IRREGULAR_PLURALS = {"children": "child", "men": "man", "people": "person", "women": "woman"}
_ARTICLES = ("a", "an", "the", "some")
# Matches a word that can follow a complete noun phrase. A class name that is followed by any other
# word is part of a compound, like "bus" in "a bus driver".
_LINK = re.compile(
    r"\w+(ing|ed)|above|and|are|at|behind|below|beside|by|for|from|has|in|inside|is|near|next|of|on"
    r"|over|under|with"
)


class Thing(NamedTuple):
    """A noun phrase, such as "a red shirt"."""

    text: str
    name: int | None  # The index of the phrase's class name, or None if the model has none for it.
    is_bare: bool  # Whether the phrase is only the name, with or without an article.


class Retriever:
    """Scores how well regions match a phrase, by their class names and by SigLIP's text tower.

    The predicted class names find common objects, which SigLIP's embeddings separate poorly. The
    text tower handles any words. The rest of the phrase, such as "red" in "a red car", then ranks
    the regions of the matching class.
    """

    def __init__(self, decoder: "NamingDecoder", cfg: CfgNode) -> None:
        self.decoder = decoder
        self.options = cfg.MODEL.DENSECAP.SEARCH

    def summarise(self, regions: RegionCodes) -> Extras:
        """Precompute the per-region tensors that `score` needs, which do not depend on the query.

        Args:
            regions: the R encoded regions, with `extras.embedding`.

        Returns:
            The fields `rivals`, `names`, `chances` and `colours`, whose shapes `Extras` lists, and
            an `embedding` (R, C) that is blended with the whole image's.
        """
        namer, extras = self.decoder.namer, regions.extras
        in_context = extras.embedding.lerp(extras.picture, self.options.PICTURE_SHARE)
        probabilities = namer.probabilities(regions, extras.embedding)
        chances, names = probabilities.topk(min(self.options.NAMES_KEPT, probabilities.shape[1]))
        return Extras(
            embedding=in_context,
            rivals=namer.rivals(in_context),
            names=names,
            chances=chances,
            colours=self._colour_logits(regions),
        )

    def score(self, candidates: Candidates, text: str) -> Tensor:
        """Score regions against a search query.

        Args:
            candidates: R regions, whose extras come from `summarise`.
            text: the query, in any words.

        Returns:
            The scores (R,), on a log scale. A score above 0 indicates a match.
        """
        words = ["gray" if word == "grey" else word for word in TOKENIZERS["unicode"](text)]
        thing, rest = self._first_thing(words)
        if thing.name is None:
            return self._by_text(candidates, thing._replace(text=text))
        scores = self._of_thing(candidates, thing)
        if rest:
            scores = scores + self._detail(candidates, text, thing)
        # Colours count only before the name or in a clause like "wearing red", since only those lie
        # in the box. The name's last word is skipped, because "orange" may be the fruit.
        own_words = [*thing.text.split()[:-1], *(rest if set(rest[:1]) & set(_HAVING) else ())]
        return scores + self._of_colours(candidates, own_words)

    def _first_thing(self, words: list[str]) -> tuple[Thing, list[str]]:
        """Split words into the noun phrase with which they begin, and the rest."""
        names = self.decoder.names
        singular = list(map(self._singular, words))
        for place in names.mentions(singular)[:1]:
            before, rest = singular[: place.start], words[place.stop :]
            if not rest or _LINK.fullmatch(rest[0]):
                name = names.ids[" ".join(singular[place])]
                is_bare = set(before) <= set(_ARTICLES)
                return Thing(" ".join(words[: place.stop]), name, is_bare), rest
        return Thing(" ".join(words), None, False), []

    def _singular(self, word: str) -> str:
        """Return the word's singular if that is a class name, and otherwise the word itself.

        A box holds one object, so a search for "dogs" must find the regions classified as "dog".
        """
        ids, kinds = self.decoder.names.ids, self.decoder.kind_of_name
        endings = (re.sub("ies$", "y", word), word.removesuffix("s"), word.removesuffix("es"))
        forms = (_IRREGULAR_PLURALS.get(word), *endings)
        singular = next((form for form in forms if form and form != word and form in ids), word)
        # Some things are plural by name, such as "skis", which would lose against "ski".
        is_own_name = word in ids and kinds[ids[word]] == kinds[ids[singular]]
        return word if is_own_name or word in ("glasses", "shorts") else singular

    def _of_thing(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Score (R,) a noun phrase by its class name and by its text, and take the maximum."""
        assert thing.name is not None
        by_name = self._by_name(candidates, thing.name)
        if not thing.is_bare:
            bare = Thing(f"a {self.decoder.names.names[thing.name]}", thing.name, True)
            by_name = by_name + self._detail(candidates, thing.text, bare)
        return by_name.maximum(self._by_text(candidates, thing))

    def _by_name(self, candidates: Candidates, name: int) -> Tensor:
        """Return ln(p / LEAST_CHANCE) (R,), where p is a box's score times this class's chance."""
        extras, kinds = candidates.regions.extras, self.decoder.kind_of_name

        def chance(is_meant: Tensor) -> Tensor:
            return (extras.chances * is_meant).sum(dim=1)

        kind = kinds[name]
        meant = chance(kinds[extras.names] == kind)
        if kind != name:
            # A region classified as "person" may well be a man, so the group's general name counts
            # only a little against a specific one.
            closer = meant - (1 - self.options.KIND_SHARE) * chance(extras.names == kind)
            meant = meant * chance(extras.names == name) / closer.clamp(min=1e-6)
        return (candidates.scores * meant / self.options.LEAST_CHANCE).clamp(min=1e-30).log()

    def _by_text(self, candidates: Candidates, thing: Thing) -> Tensor:
        return candidates.scores.clamp(min=1e-30).log() + self._fit(candidates, thing)

    def _fit(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Return SigLIP's logits (R,) for the phrase, lowered where any class matches well."""
        extras = candidates.regions.extras
        fit = self.decoder.namer.fit(extras.embedding, self._embed(thing)[None])
        return (fit - self.options.RIVALS_SHARE * extras.rivals)[:, 0]

    def _detail(self, candidates: Candidates, text: str, thing: Thing) -> Tensor:
        """Return the log-probability (R,) that the details that `text` adds to `thing` are true."""
        added = self._embed(thing._replace(text=text, is_bare=False)) - self._embed(thing)
        embeddings = candidates.regions.extras.embedding
        lead = LOGIT_SCALE * (embeddings @ added - self.decoder.namer.centre @ added)
        return F.logsigmoid(self.options.DETAIL_WEIGHT * lead + self.options.DETAIL_BIAS)

    def _colour_logits(self, regions: RegionCodes) -> Tensor:
        """Return the logits (R, colours) that `extras.hint` alone gives the words in COLOURS.

        The result is (R, 0) if the model has no hint, or its vocabulary lacks one of those words.
        """
        decoder = self.decoder
        if not regions.extras.has("hint") or not set(COLOURS) <= decoder.vocabulary.ids.keys():
            return regions.code[:, :0]
        weights = decoder.classifier.weight[[decoder.vocabulary.ids[word] for word in COLOURS]]
        return regions.extras.hint @ (weights - weights.mean(dim=0)).T

    def _of_colours(self, candidates: Candidates, words: list[str]) -> Tensor | float:
        """Return the mean log-probability (R,) of the colours in `words`, or 0 without any."""
        logits = candidates.regions.extras.colours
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
        siglip, vectors = self.decoder.siglip, self.decoder.namer.vectors
        if thing.is_bare:
            return vectors[thing.name]
        query = _embed_text(siglip, thing.text, vectors.device)
        if thing.name in self.decoder.taught:
            as_read = _embed_text(siglip, f"a {self.decoder.names.names[thing.name]}", query.device)
            query = F.normalize(query - as_read + vectors[thing.name], dim=0)
        return query


@lru_cache(maxsize=8)
def _embed_text(siglip: Siglip, text: str, device: torch.device) -> Tensor:
    return siglip.embed_texts([text], device)[0]
