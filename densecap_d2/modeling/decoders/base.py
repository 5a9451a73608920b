"""What the rest of the package knows of a decoder. It speaks text, and keeps tokens to itself."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils.registry import Registry
from torch import Tensor, nn
from torch.nn import functional as F

from ...checkpoint.model_file import State, pack_json, unpack_json
from ...errors import DenseCapError
from ...structures import Captions, Corpus
from ..extras import Extras
from ..options import Options

DECODER_REGISTRY = Registry("DENSECAP_DECODER")
DECODER_REGISTRY.__doc__ = "Subclasses of `CaptionDecoder`, each built as `cls(cfg, vocabulary)`."


class RegionCodes(NamedTuple):
    """The vectors from which a decoder captions R regions."""

    fc7: Tensor  # (R, F)
    code: Tensor  # (R, D): V
    context: Tensor  # (R, D): C, or (R, 0) in a model without context
    extras: Extras  # Further outputs of the encoder. The papers' models have none.

    def select(self, rows: Tensor) -> "RegionCodes":
        extras = self.extras[rows]
        return RegionCodes(self.fc7[rows], self.code[rows], self.context[rows], extras)

    def blank(self, count: int = 1) -> "RegionCodes":
        """Return `count` regions whose vectors are all zeros, in the shapes of these."""

        def zeros(like: Tensor) -> Tensor:
            return like.new_zeros(count, *like.shape[1:])

        extras = self.extras.map(zeros)
        return RegionCodes(zeros(self.fc7), zeros(self.code), zeros(self.context), extras)


class Candidates(NamedTuple):
    """The R regions of some pictures among which a search chooses."""

    regions: RegionCodes  # As `CaptionDecoder.searchable` gave them.
    scores: Tensor  # (R,): how likely each is a region
    boxes: Tensor  # (R, 4)
    pictures: Tensor  # (R,): the number of each one's picture, rising from 0


class View(NamedTuple):
    """One image, for a decoder that looks at it again to reword its captions."""

    rgb: Tensor  # (3, H, W), from 0 to 255, in the frame of the boxes
    features: dict[str, Tensor]  # The backbone's maps and the detector's features, of this image.


class BoxTargets(NamedTuple):
    """The true offsets from R proposals to their regions, and how much an error counts."""

    offsets: Tensor  # (R, 4)
    weight: float
    beta: float
    # From predicted offsets to their boxes' summed loss, such as GIoU, in place of smooth L1.
    overlap_loss: Callable[[Tensor], Tensor] | None = None

    def loss(self, predicted: Tensor) -> Tensor:
        if self.overlap_loss:
            return self.weight * self.overlap_loss(predicted)
        errors = F.smooth_l1_loss(predicted, self.offsets, beta=self.beta, reduction="sum")
        return self.weight * errors


class CaptionDecoder(nn.Module):
    """Gives regions their captions and box offsets. R may be 0 in every method.

    Subclasses write `losses`, `generate`, `score_phrase` (or `score_hits`) and `offsets_for`, and
    `learn_vocabulary` if they have one. The other methods have defaults.
    """

    # Whether a search also tries each picture as a whole.
    searches_whole_pictures = False
    # For a decoder that writes `reword`: the name of the decoder whose weights it has. Such a one
    # only predicts. It is given the whole picture and the regions worth showing, or given boxes.
    rewords = ""

    def __init__(self, cfg: CfgNode, vocabulary: Any) -> None:
        """`vocabulary` is what `learn_vocabulary` gave. It is saved with the weights."""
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

        Returns:
            The captions, their confidences (R,) from 0 to 1, and the box offsets (R, 4).
        """
        raise NotImplementedError

    def reword(self, regions: Instances, view: View) -> tuple[Captions, Tensor]:
        """Return better captions for one image's predictions, and their confidences (R,)."""
        raise NotImplementedError

    def generate_tokens(
        self, regions: RegionCodes, options: Options
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Write the captions as tokens (R, T), padded with 0, with confidences and offsets.

        Only ONNX export needs this method. The last two results are those of `generate`.
        """
        raise NotImplementedError

    @property
    def token_texts(self) -> Sequence[str]:
        """The text of each token, for ONNX export. Joined by spaces, they give a caption."""
        raise NotImplementedError

    def score_phrase(self, regions: RegionCodes, text: str, floor: Tensor) -> Tensor:
        """Return the log-probability (R,) of the text as each region's caption.

        Where that is under the region's `floor` (R,), -inf may be returned in its place.
        """
        raise NotImplementedError

    def score_hits(self, candidates: Candidates, text: str, floor: float) -> tuple[Tensor, Tensor]:
        """Score regions as hits of a search, by ln[P(region) P(text | region) / P(text)].

        Where a hit's score is under `floor`, -inf will do.

        Returns:
            The hits' scores (R,), and the confidence (R,) in the text as each one's caption.
        """
        regions, scores = candidates.regions, candidates.scores
        in_general = self.score_phrase(regions.blank(), text, scores.new_full([1], -torch.inf))
        start = scores.clamp(min=1e-30).log() - in_general
        log_probs = self.score_phrase(regions, text, floor - start)
        return start + log_probs, (log_probs / (len(text.split()) + 1)).exp()

    def offsets_for(self, regions: RegionCodes, texts: Sequence[str]) -> Tensor:
        """Return the offsets (R, 4) that move each region's box onto what its text describes."""
        raise NotImplementedError

    def offsets_before_words(self, fc7: Tensor) -> Tensor | None:
        """Return the offsets (R, 4) if they depend on fc7 alone, or else None.

        With them, the head can run NMS first, and caption only the survivors.
        """
        return None

    def detector_queries(self) -> Tensor | None:
        """Return the embeddings of the names that an open-vocabulary detector is to look for."""
        return None

    def initialise(self, std: float) -> None:
        """Draw a new model's weights with MODEL.DENSECAP.INIT_STD. The default ignores it."""

    def adopt(self, old: State) -> State:
        """Return those of an older decoder's weights that a warm start may use.

        Of these, it takes the ones whose names and shapes fit.
        """
        return old if old["words"].equal(self.get_buffer("words").cpu()) else {}

    def is_readable(self, caption: str) -> bool:
        """Tell whether a caption is fit to show to a person."""
        return bool(caption)

    def subject_of(self, caption: str) -> str:
        """Return the thing that a caption is about.

        Nested regions with one subject are shown once.
        """
        return caption

    def read_query(self, text: str) -> str:
        """Return the text to search for when a user types this one. It may warn, or raise."""
        return text

    def searchable(self, regions: RegionCodes) -> RegionCodes:
        """Reduce the regions to what a search needs of them, since that is cached on disk."""
        return regions

    def use_vocabulary(self, vocabulary: Any) -> None:
        """Switch to the vocabulary of weights that are being loaded, if it is another one."""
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
