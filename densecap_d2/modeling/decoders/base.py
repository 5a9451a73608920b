"""The interface of caption decoders. Callers pass text, and each decoder tokenizes it itself."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.utils.registry import Registry
from torch import Tensor, nn
from torch.nn import functional as F

from ...checkpoint.model_file import ModelFile, State, pack_json, unpack_json
from ...errors import DenseCapError, registered
from ...structures import Corpus
from ..options import Options
from ..records import select, zeros_like

DECODER_REGISTRY = Registry("DENSECAP_DECODER")
DECODER_REGISTRY.__doc__ = "Subclasses of `CaptionDecoder`, each built as `cls(cfg, vocabulary)`."


class RegionCodes(NamedTuple):
    """The vectors from which a decoder captions R regions."""

    fc7: Tensor  # (R, F)
    code: Tensor  # (R, D): V, the region's feature vector
    context: Tensor  # (R, D): the context vector C, or (R, 0) in a model without context
    # (R, D), if the encoder gives one: features such as colours, for the word classifier itself.
    hint: Tensor | None = None
    # (R, C, P, P), for a decoder that sets `reads_grid`: the region's pooled features.
    grid: Tensor | None = None
    # The next three are for a decoder that sets `reads_objects`. K is CONTEXT.NUM_OBJECTS. The
    # whole image comes first, and the detected objects follow, most confident first.
    objects: Tensor | None = None  # (R, K, D): the codes of the objects in the region's image
    object_geometry: Tensor | None = None  # (R, K, 5): corners and area, as shares of the image
    object_mask: Tensor | None = None  # (R, K): True for an object, and False for padding

    def select(self, rows: Tensor) -> "RegionCodes":
        return select(self, rows)

    def blank(self, count: int = 1) -> "RegionCodes":
        """Return `count` regions whose vectors are all zeros, and whose one object is too."""
        regions = zeros_like(self, count)
        if regions.object_mask is not None:
            regions.object_mask[:, 0] = True
        return regions


class Candidates(NamedTuple):
    """The R regions, from one or more images, that a search by phrase ranks."""

    regions: Any  # What was stored of each: for a decoder, the result of its `searchable`.
    scores: Tensor  # (R,): the ROI head's score for each region
    boxes: Tensor  # (R, 4)
    pictures: Tensor  # (R,): the index of each region's image, in ascending order


class BoxTargets(NamedTuple):
    """The box regression targets of R proposals, and the settings of the box loss."""

    offsets: Tensor  # (R, 4)
    weight: float
    beta: float  # The error at which smooth L1 turns from quadratic to linear.
    # If set, this replaces smooth L1. It maps predicted offsets to a summed loss such as GIoU.
    overlap_loss: Callable[[Tensor], Tensor] | None = None

    def loss(self, predicted: Tensor) -> Tensor:
        """Return the weighted box loss of the predicted offsets (R, 4), summed over the boxes."""
        if self.overlap_loss:
            return self.weight * self.overlap_loss(predicted)
        errors = F.smooth_l1_loss(predicted, self.offsets, beta=self.beta, reduction="sum")
        return self.weight * errors


class CaptionDecoder(nn.Module):
    """Gives regions their captions and box offsets. R may be 0 in every method.

    Subclasses implement `losses`, `generate`, `score_phrase` (or `score_hits`) and `offsets_for`,
    and `learn_vocabulary` if they need a vocabulary. The other methods have defaults.
    """

    # Whether the decoder gets `regions.grid`. If so, its constructor gets a third argument, a
    # `ShapeSpec` with the grid's channels, height and width.
    reads_grid = False
    # Whether it gets `regions.objects`. If so, the model detects objects whatever its context is.
    reads_objects = False
    # Whether a search adds a box around each whole image to its candidates.
    searches_whole_pictures = False
    # Whether the scores of `score_hits` are logarithms. Otherwise they run from 0 to 1.
    has_log_scores = True

    def __init__(self, cfg: CfgNode, vocabulary: Any) -> None:
        """Store `vocabulary`, the result of `learn_vocabulary`, as JSON in the buffer "words"."""
        super().__init__()
        self.register_buffer("words", pack_json(vocabulary))

    @classmethod
    def learn_vocabulary(cls, cfg: CfgNode, corpus: Corpus) -> Any:
        """Build the vocabulary from the training phrases, as any value that JSON can hold.

        The corpus is empty when a model is built without weights or data.
        """
        return {}

    def losses(
        self, regions: RegionCodes, texts: Sequence[str], boxes: BoxTargets
    ) -> dict[str, Tensor]:
        """Compute the training losses for R foreground proposals.

        Args:
            regions: the proposals' vectors.
            texts: the true phrase of each.
            boxes: the true offsets. `boxes.loss(offsets)` is the weighted box loss.

        Returns:
            Scalar losses by name, such as "loss_caption" and "loss_box".
        """
        raise NotImplementedError

    def generate(self, regions: RegionCodes, options: Options) -> tuple[list[str], Tensor, Tensor]:
        """Write a caption for each of R regions.

        Args:
            regions: the encoded regions, with their context.
            options: the decoding settings, such as `max_tokens` and `beam_size`.

        Returns:
            The captions, their confidences (R,) from 0 to 1, and the box offsets (R, 4).
        """
        raise NotImplementedError

    def generate_tokens(
        self, regions: RegionCodes, options: Options
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Do the work of `generate`, but return token ids. Only ONNX export requires this method.

        Returns:
            Indices (R, T) into `token_texts`, padded with 0, the captions' confidences (R,), and
            the box offsets (R, 4).
        """
        raise NotImplementedError

    @property
    def token_texts(self) -> Sequence[str]:
        """The text of each token, for ONNX export. Joined by spaces, they give a caption."""
        raise NotImplementedError

    def score_phrase(self, regions: RegionCodes, text: str, floor: Tensor) -> Tensor:
        """Score one text as the caption of each of R regions.

        Args:
            regions: the encoded regions, with their context.
            text: the phrase to score.
            floor: (R,). A log-probability below its floor may be returned as -inf, to save work.

        Returns:
            The text's log-probability (R,) for each region.
        """
        raise NotImplementedError

    def score_hits(self, candidates: Candidates, text: str, floor: float) -> tuple[Tensor, Tensor]:
        """Score regions as search results, by ln[P(region) P(text | region) / P(text)].

        Args:
            candidates: the R regions to rank.
            text: the query, as `read_query` returned it.
            floor: a score below this may be returned as -inf, to save work.

        Returns:
            The scores (R,), and the confidence (R,) from 0 to 1 in the text as each one's caption.
        """
        regions, scores = candidates.regions, candidates.scores
        in_general = self.score_phrase(regions.blank(), text, scores.new_full([1], -torch.inf))
        start = scores.clamp(min=1e-30).log() - in_general
        log_probs = self.score_phrase(regions, text, floor - start)
        return start + log_probs, (log_probs / (len(text.split()) + 1)).exp()

    def offsets_for(self, regions: RegionCodes, texts: Sequence[str]) -> Tensor:
        """Predict box offsets for captions that are given instead of generated.

        Args:
            regions: the R encoded regions, with their context.
            texts: one caption for each region.

        Returns:
            The offsets (R, 4), as deltas for `Box2BoxTransform`.
        """
        raise NotImplementedError

    def offsets_before_words(self, fc7: Tensor) -> Tensor | None:
        """Return the box offsets (R, 4) if they depend on fc7 (R, F) alone, or else None.

        Given the offsets, the head can run NMS first, and caption only the boxes that remain.
        """
        return None

    def trace(self, region: RegionCodes, options: Options) -> tuple[list[str], Tensor]:
        """Caption one region, and show how its box moves with each word.

        Returns:
            The caption's W words, and the box offsets (W + 1, 4) before the first word and after
            each. The last are those that `generate` gives.
        """
        (caption,), _, final = self.generate(region, options)
        words = caption.split()
        beginnings = [" ".join(words[:length]) for length in range(len(words))]
        copies = region.select(final.new_zeros(len(words), dtype=torch.long))
        return words, torch.cat([self.offsets_for(copies, beginnings), final])

    def initialise(self, std: float) -> None:
        """Initialise the weights with `std`, MODEL.DENSECAP.INIT_STD. The default does nothing."""

    def adopt(self, old: State) -> State:
        """Return the part of another decoder's state dict that a warm start may load.

        The caller skips tensors whose keys or shapes do not match. The default returns everything
        if the two vocabularies are equal, and otherwise nothing.
        """
        return old if old["words"].equal(self.get_buffer("words").cpu()) else {}

    def is_readable(self, caption: str) -> bool:
        """Tell whether a caption may be displayed. The default rejects only an empty one."""
        return bool(caption)

    def subject_of(self, caption: str) -> str:
        """Return the caption's subject. The default is the whole caption.

        The display filter treats nested regions with the same subject as duplicates.
        """
        return caption

    def likeness(self, subjects: Sequence[str]) -> Tensor:
        """Return how alike (R, R) these subjects are, up to 1. By default only equal ones are."""
        ids = torch.tensor([subjects.index(subject) for subject in subjects])
        return (ids[:, None] == ids).float()

    def read_query(self, text: str) -> str:
        """Convert a user's query to the text to search for. It may warn, or raise an error."""
        return text

    def searchable(self, regions: RegionCodes) -> RegionCodes:
        """Return what a search stores. Fields that its scores and offsets ignore may be None."""
        return regions

    def use_vocabulary(self, vocabulary: Any) -> None:
        """Switch to the vocabulary of the weights being loaded. The default raises an error.

        Loading calls this if the stored vocabulary differs, but its buffer has the same size.
        """
        raise DenseCapError(
            "These weights have another vocabulary than the model. Set MODEL.WEIGHTS to their "
            "file before building it."
        )

    def _load_from_state_dict(self, state: State, prefix: str, *more: Any) -> None:
        own = self.get_buffer("words")
        loaded = state.get(prefix + "words", own)
        if loaded.shape == own.shape and not loaded.to(own).equal(own):
            self.use_vocabulary(unpack_json(loaded))
        super()._load_from_state_dict(state, prefix, *more)


def decoder_class(cfg: CfgNode) -> type[CaptionDecoder]:
    name = cfg.MODEL.DENSECAP.DECODER.NAME
    return registered("MODEL.DENSECAP.DECODER.NAME", name, DECODER_REGISTRY)


def build_decoder(cfg: CfgNode, grid_shape: ShapeSpec, vocabulary: Any = None) -> CaptionDecoder:
    """Build the config's decoder with this vocabulary, that of MODEL.WEIGHTS, or an empty one.

    `DefaultPredictor` builds a model before it loads weights, and then skips tensors of another
    shape. So the decoder has to be sized from the file while it is being built.
    """
    decoder: Any = decoder_class(cfg)
    if vocabulary is None:
        vocabulary = ModelFile.named_by(cfg).vocabulary_for(cfg.MODEL.DENSECAP.DECODER.NAME)
    if vocabulary is None:
        vocabulary = decoder.learn_vocabulary(cfg, Corpus())
    return decoder(cfg, vocabulary, grid_shape) if decoder.reads_grid else decoder(cfg, vocabulary)
