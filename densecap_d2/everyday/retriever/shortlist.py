"""Choosing, among very many photos, the few whose regions are worth scoring against a phrase."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...modeling.decoders.base import Candidates
from ..lexicon import COLOURS
from ..networks.siglip import LOGIT_SCALE
from .neighbours import is_first
from .phrases import Phrase, Thing, parse
from .retriever import Retriever
from .siglip import BORDERLINE

_LEAST = 0.15  # A sketch leaves out a name that is less probable than this.
_ABSENT = 0.03  # The probability that is assumed for a name which a sketch lacks.
_DENIED = 0.5  # The least factor for a denied thing, which may be elsewhere in the photo.
_SCENE_FOR_BOX = 0.1  # The weight of the whole picture's logit, in place of a box's.
_POOL = 4  # For each place on the shortlist, this many photos are looked up in each way.
# Every vector is padded to one length, so that cosines rank as dot products do. The padding takes
# several dimensions, since one large value would leave the others few of a byte's steps.
_LENGTH, _PADDING = 1.1, 15
# A sketch has several values for a name: the thing itself, the thing in each of COLOURS, and the
# thing inside another's box.
_PLAIN, _FIRST_COLOUR, _INSIDE = 0, 1, 1 + len(COLOURS)


class Sketch(NamedTuple):
    """What is indexed of one photo."""

    vector: np.ndarray  # It gives SigLIP's logit for the whole picture and any phrase.
    names: dict[int, float]  # The best region's score for each thing, by `Shortlist._key`.

    @classmethod
    def of_tiles(cls, tiles: list["Sketch"]) -> "Sketch":
        """Join the sketches of a photo's tiles. Most photos have one."""
        rising = sorted(pair for tile in tiles for pair in tile.names.items())
        return cls(np.mean([tile.vector for tile in tiles], axis=0), dict(rising))


class Sketches(Protocol):
    """Looks up photos, each of which is known by a number, by their sketches."""

    def with_name(self, name: int) -> dict[int, float]:
        """Return the value of this name in each sketch that has it."""

    def nearest(self, vector: np.ndarray, count: int, among: Collection[int]) -> dict[int, float]:
        """Return the `count` photos of `among` that are closest to a vector, with their cosines."""


class Shortlist:
    """Sketches photos, and estimates from the sketches how the retriever would rank them."""

    def __init__(self, retriever: Retriever) -> None:
        self.retriever, self.things = retriever, retriever.things
        self.lexicon, self.options = retriever.lexicon, retriever.options

    @torch.no_grad()
    def sketch(self, candidates: Candidates) -> list[Sketch]:
        """Sketch each of the candidates' pictures."""
        regions, is_whole = candidates.regions, is_first(candidates.pictures)
        vectors = torch.cat([regions.embedding, regions.rivals / LOGIT_SCALE], dim=1)[is_whole]
        rest = (_LENGTH**2 - vectors.square().sum(dim=1, keepdim=True)).clamp(min=0)
        vectors = torch.cat([vectors, (rest / _PADDING).sqrt().expand(-1, _PADDING)], dim=1)
        sketches = [Sketch(vector, {}) for vector in vectors.cpu().numpy()]
        for name, scores in self._scores_of_names(candidates):
            pictures = candidates.pictures[:, None].expand_as(scores)
            best = scores.new_zeros(len(sketches), scores.shape[1])
            best = best.scatter_reduce(0, pictures, scores, "amax")
            places, values = (best > _LEAST).nonzero().tolist(), best[best > _LEAST].tolist()
            for (picture, form), value in zip(places, values, strict=True):
                sketches[picture].names[self._key(name, form)] = value
        return sketches

    @torch.no_grad()
    def draw(self, sketches: Sketches, text: str, among: Collection[int], count: int) -> set[int]:
        """Return the `count` photos of `among` that most probably match a phrase."""
        phrase, options = parse(text, self.lexicon), self.options
        of_box = self.retriever.share_of_box(phrase)
        by_names, unnamed = self._by_names(sketches, phrase, among)
        named = heapq.nlargest(_POOL * count, by_names, key=by_names.__getitem__)
        if phrase.is_bare and not phrase.denied and len(named) >= count:
            return set(named[:count])  # A sketch has the exact score of a name alone.

        direction = self.retriever.embed(phrase) - self.things.namer.vectors.mean(dim=0)
        query = torch.cat([direction, direction.new_tensor([-self.options.RIVALS_SHARE])])
        vector = F.pad(query, (0, _PADDING)).cpu().numpy()
        cosines = sketches.nearest(vector, _POOL * count, among)
        cosines |= sketches.nearest(vector, len(named), named)
        weight = (1 - of_box) * (options.SCENE_WEIGHT + options.SCENE_BY_REGION)
        if not phrase.is_bare:
            by_siglip = 0 if phrase.boxes_can_vouch else options.BOX_WEIGHT
            weight += of_box * (_SCENE_FOR_BOX + by_siglip)
        of_names = of_box + (1 - of_box) * options.SCENE_BY_THINGS
        weight *= LOGIT_SCALE * _LENGTH * float(query.norm())

        def estimate(photo: int) -> tuple[float, float]:
            cosine = cosines[photo]
            return of_names * by_names.get(photo, unnamed) + weight * cosine, cosine

        return set(heapq.nlargest(count, cosines, key=estimate))

    def _scores_of_names(self, candidates: Candidates) -> Iterator[tuple[int, Tensor]]:
        """Yield each name that a region may have or hold, with the scores (R, forms) of it."""
        regions, things = candidates.regions, self.things
        colours = [(), *((colour,) for colour in range(len(COLOURS)))]
        shares = torch.stack([things.has_colours(regions, some) for some in colours], dim=1)
        names = regions.names[candidates.scores[:, None] * regions.chances > _ABSENT]
        likely = {*names.tolist(), *things.namer.kind_of_name[names].tolist()}
        for name in likely | things.contained(regions, _LEAST):
            scores = torch.zeros_like(shares)
            if name in likely:
                scores = shares * things.score(candidates, Thing("", name))[:, None]
            holds = candidates.scores * things.contains(regions, name)
            yield name, torch.cat([scores, holds[:, None]], dim=1)

    def _by_names(
        self, sketches: Sketches, phrase: Phrase, among: Collection[int]
    ) -> tuple[dict[int, float], float]:
        """Estimate the log-probability that a photo has the phrase's things, and no denied one.

        Returns:
            That of each photo in which any of those things was seen, and that of all other photos.
        """
        terms = [self._chances(sketches, phrase.subject)]
        terms += [self._chances(sketches, other, may_be_inside=True) for other in phrase.others]
        unnamed = len(terms) * math.log(_ABSENT)
        gains: dict[int, float] = defaultdict(float)
        for chances in terms:
            for photo, p in chances.items():
                gains[photo] += math.log(p / _ABSENT)
        for other in (other for denied in phrase.denied for other in denied.others[-1:]):
            for photo, p in self._chances(sketches, other, may_be_inside=True).items():
                gains[photo] += math.log(max(1 - p / BORDERLINE, _DENIED))
        return {photo: unnamed + gain for photo, gain in gains.items() if photo in among}, unnamed

    def _chances(
        self, sketches: Sketches, thing: Thing, may_be_inside: bool = False
    ) -> dict[int, float]:
        """Return the probability of the thing in each photo where it was seen."""
        if thing.name is None:
            return {}
        form = _FIRST_COLOUR + thing.colours[0] if thing.colours else _PLAIN
        chances = sketches.with_name(self._key(thing.name, form))
        if may_be_inside and not thing.colours:
            for photo, p in sketches.with_name(self._key(thing.name, _INSIDE)).items():
                chances[photo] = max(p, chances.get(photo, 0))
        return chances

    def _key(self, name: int, form: int) -> int:
        return form * len(self.lexicon.names) + name
