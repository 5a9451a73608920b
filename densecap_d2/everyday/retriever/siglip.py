"""Finding one thing among stored regions, by their class names and by SigLIP's text tower."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.structures import ImageList
from torch import Tensor
from torch.nn import functional as F

from ...modeling.decoders.base import Candidates
from ..finder.base import Found
from ..finder.namer import Namer
from ..lexicon import COLOURS
from ..networks.siglip import LOGIT_SCALE
from .neighbours import is_first
from .phrases import Thing

# The weights and biases of a search are set so that a logit of 0 is a borderline match. Adding this
# gives such a match the probability 0.15, which is the shipped models' TEST.SHOWN.SEARCH_THRESH.
BORDERLINE = 0.15
_BORDERLINE_LOGIT = math.log(BORDERLINE / (1 - BORDERLINE))
_RANDOM_LETTERS = ("xkcv", "qzwp lmnb", "jjhg", "oeiu tyra")


class Summary(NamedTuple):
    """What is stored of R regions, to score them against any phrase. M is SEARCH.NAMES_KEPT.

    A picture's first region is the whole picture.
    """

    embedding: Tensor  # (R, C): SigLIP's embedding, blended with that of the whole picture
    rivals: Tensor  # (R, 1): the log-sum-exp of SigLIP's logits over all names
    names: Tensor  # (R, M): the region's most probable names
    chances: Tensor  # (R, M): those names' probabilities
    colours: Tensor  # (R, colours): the logit of each word in COLOURS, or (R, 0) if there are none
    offsets: Tensor  # (R, 4): the box offsets
    # Only a model with an open-vocabulary detector has these.
    detected: Any = None  # (R, E): the mean embedding of the detections at the region, in 8 bits
    detected_scale: Any = None  # (R, 1): the factor that restores that embedding
    best_logit: Any = None  # (R,): the detector's highest logit for any name
    contents: Any = None  # (R, SEARCH.CONTENTS_KEPT): the names that are detected inside the box
    content_logits: Any = None  # Their logits, of the same shape.


class ThingScorer:
    """Scores how probably each region is a thing such as "a red car".

    The predicted class names find common objects, which SigLIP's embeddings separate poorly. The
    text tower handles any words.
    """

    def __init__(self, namer: Namer, options: CfgNode) -> None:
        """Use the namer's names and embeddings. `options` is the config's MODEL.DENSECAP.SEARCH."""
        self.namer, self.options = namer, options

    def summarise(
        self, found: Found, embeddings: Tensor, colours: Tensor, offsets: Tensor
    ) -> Summary:
        """Compute all that a search needs of R regions and that does not depend on the phrase.

        Args:
            found: the finder's result for the regions.
            embeddings: (R, C), their SigLIP embeddings.
            colours, offsets: the fields of `Summary` with these names.
        """
        blended = embeddings.lerp(found.evidence.appearance.picture, self.options.PICTURE_SHARE)
        probabilities = self.namer.probabilities(found.evidence, embeddings)
        chances, names = probabilities.topk(min(self.options.NAMES_KEPT, probabilities.shape[1]))
        return Summary(blended, self.namer.rivals(blended), names, chances, colours, offsets)

    def add_scenes(self, summary: Summary, image_index: Tensor, images: ImageList) -> Summary:
        """Give each image's first region SigLIP's own embedding of the whole image.

        That matches sentences better than what is pooled from the backbone's patches.
        """
        rows = is_first(image_index).nonzero().squeeze(1)
        scenes = self.namer.siglip.embed_pictures([images[i] for i in image_index[rows].tolist()])
        return summary._replace(
            embedding=summary.embedding.index_copy(0, rows, scenes),
            rivals=summary.rivals.index_copy(0, rows, self.namer.rivals(scenes)),
        )

    def add_contents(
        self, summary: Summary, found: Found, image_index: Tensor, detections: list
    ) -> Summary:
        """Add what the detector sees inside each box. This class has no detector to ask.

        Args:
            summary, found: the result and the argument of `summarise`, for R regions.
            image_index: (R,), the index of each region's image.
            detections: the detector's result for each image.
        """
        return summary

    def score(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Return the probability (R,) that each box fits such a thing, whatever its colour."""
        by_text = self._by_text(candidates, thing)
        if thing.name is None:
            return as_probability(by_text + self.options.UNKNOWN_BIAS - self._nonsense(thing.text))
        return self._by_name(candidates, thing.name).clamp(max=1).maximum(as_probability(by_text))

    def contains(self, regions: Summary, name: int) -> Tensor:
        """Return the probability (R,) that the detector sees a thing of this name in each box."""
        return regions.rivals.new_zeros(len(regions.rivals))

    def contained(self, regions: Summary, least: float) -> set[int]:
        """Return the names for which `contains` is above `least` in any box."""
        return set()

    def has_colours(self, regions: Summary, colours: tuple[int, ...]) -> Tensor:
        """Return the probability (R,) that each region has these colours, or 1 without any."""
        if not colours:
            return regions.rivals.new_ones(len(regions.rivals))
        texts = torch.stack([self.embed(f"a {COLOURS[colour]} object") for colour in colours])
        logits = self.namer.fit(regions.embedding - self.namer.centre, texts)
        if regions.colours.shape[1]:
            logits = logits + regions.colours[:, colours]
        return (self.options.COLOUR_SCALE * logits.mean(dim=1) + self.options.COLOUR_BIAS).sigmoid()

    def fit(self, regions: Summary, text: Tensor) -> Tensor:
        """Return SigLIP's logits (R,) for a text embedding, lowered where any name matches well."""
        fit = self.namer.fit(regions.embedding, text[None])
        return (fit - self.options.RIVALS_SHARE * regions.rivals)[:, 0]

    def lead(self, regions: Summary, difference: Tensor) -> Tensor:
        """Return by how much (R,) SigLIP prefers one text to another, given their difference (C,).

        This is partly relative to the average region, since some words raise or lower every logit.
        """
        centred = regions.embedding - self.options.DETAIL_CENTRING * self.namer.centre
        return LOGIT_SCALE * (centred @ difference)

    def embed(self, text: str) -> Tensor:
        """Return SigLIP's embedding (C,) of a text."""
        return embed_text(self.namer.siglip, text, self.namer.vectors.device)

    def vector_of(self, thing: Thing) -> Tensor:
        """Return the embedding (C,) of the thing's name or, without one, of its text."""
        return self.embed(thing.text) if thing.name is None else self.namer.vectors[thing.name]

    def _nonsense(self, text: str) -> Tensor:
        """Return the penalty on the logit of a text that SigLIP embeds as it does random letters.

        Such a text resembles no class name, and fits some region of most libraries a little.
        """
        nonsense = torch.stack([self.embed(letters) for letters in _RANDOM_LETTERS]).mean(dim=0)
        likeness = self.embed(text) @ F.normalize(nonsense - self.namer.vectors.mean(dim=0), dim=0)
        return self.options.NONSENSE_SCALE * (likeness - self.options.NONSENSE_FROM).clamp(min=0)

    def _by_name(self, candidates: Candidates, name: int) -> Tensor:
        """Return each box's score (R,) times its probability of having this name."""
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
        return candidates.scores * meant

    def _by_text(self, candidates: Candidates, thing: Thing) -> Tensor:
        """Return logits (R,) that each box fits the thing's name or, without one, its text."""
        return log(candidates.scores) + self.fit(candidates.regions, self.vector_of(thing))


@lru_cache(maxsize=512)
def embed_text(network: Any, text: str, device: torch.device) -> Tensor:
    """Return a text's embedding by `Siglip` or `OwlNetwork`. A search asks for it many times."""
    return network.embed_texts([text], device)[0]


def as_probability(logits: Tensor) -> Tensor:
    """Turn logits into scores from 0 to 1, so that a logit of 0 gives BORDERLINE."""
    return (logits + _BORDERLINE_LOGIT).sigmoid()


def log(probabilities: Tensor) -> Tensor:
    """Take the logarithm, which stays finite at 0."""
    return probabilities.clamp(min=1e-30).log()


def best_in_picture(candidates: Candidates, values: Tensor) -> Tensor:
    """Give each candidate the highest of the values (R,) in its picture."""
    pictures = candidates.pictures
    return values.scatter_reduce(0, pictures, values, "amax", include_self=False)[pictures]
