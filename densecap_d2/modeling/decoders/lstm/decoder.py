"""The LSTM decoder, which implements the `CaptionDecoder` interface on top of `LSTMNetwork`."""

import logging
from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ....checkpoint.model_file import State, unpack_json
from ....errors import DenseCapError
from ....structures import END, UNKNOWN, Corpus, Vocabulary
from ...layers import draw_normal
from ...options import Options
from ..base import DECODER_REGISTRY, BoxTargets, RegionCodes
from .network import LSTMNetwork
from .query import known_words
from .search import beam_search, greedy_search, phrase_scores
from .steering import Steering

logger = logging.getLogger(__name__)

_PER_TOKEN = ("embedding.", "classifier.")  # Tensors with one row for each token.


@DECODER_REGISTRY.register()
class LSTMDecoder(LSTMNetwork):
    """The decoder of both papers. Its tokens are whole words."""

    @classmethod
    def learn_vocabulary(cls, cfg: CfgNode, corpus: Corpus) -> dict:
        options, counts = cfg.INPUT.DENSECAP, corpus.word_counts()
        vocabulary = Vocabulary.from_counts(
            counts,
            size=options.VOCABULARY_SIZE,
            min_count=options.MIN_WORD_COUNT,
            tokenizer=options.TOKENIZER,
        )
        if counts and not vocabulary.words:
            raise DenseCapError(
                f"{list(cfg.DATASETS.TRAIN)} leaves no words to learn. "
                "Check MIN_WORD_COUNT and VOCABULARY_SIZE under INPUT.DENSECAP."
            )
        return vocabulary.to_dict()

    def losses(
        self, regions: RegionCodes, texts: Sequence[str], boxes: BoxTargets
    ) -> dict[str, Tensor]:
        if not self.vocabulary.words:
            raise DenseCapError("The model has no vocabulary. Train it with DenseCapTrainer.")
        forced = self(regions, [self.vocabulary.encode(text) for text in texts])
        return {"loss_caption": forced.loss(), "loss_box": boxes.loss(forced.offsets)}

    def generate(self, regions: RegionCodes, options: Options) -> tuple[list[str], Tensor, Tensor]:
        tokens, confidences, offsets = self.generate_tokens(regions, options)
        texts = self.token_texts
        captions = [" ".join(texts[t] for t in row if t != END) for row in tokens.tolist()]
        return captions, confidences, offsets

    def generate_tokens(
        self, regions: RegionCodes, options: Options, steering: Steering | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Decode greedily or by beam search.

        Returns:
            The tokens (R, max_tokens), padded with the end token, the geometric mean (R,) of each
            caption's token probabilities, and the box offsets (R, 4).
        """
        limit, penalty = options.max_tokens, options.end_penalty
        if options.beam_size == 1:
            decoded = greedy_search(self, regions, limit, penalty, steering)
        else:
            decoded = beam_search(self, regions, limit, options.beam_size, penalty, steering)
        lengths = ((decoded.tokens != END).sum(dim=1) + 1).clamp(max=limit)
        return decoded.tokens, (decoded.log_probs / lengths).exp(), decoded.offsets

    @property
    def token_texts(self) -> Sequence[str]:
        return self.vocabulary.tokens

    def score_phrase(self, regions: RegionCodes, text: str, floor: Tensor) -> Tensor:
        return phrase_scores(self, regions, self.vocabulary.encode(text), floor)

    def offsets_for(self, regions: RegionCodes, texts: Sequence[str]) -> Tensor:
        return self(regions, [self.vocabulary.encode(text) for text in texts]).offsets

    def offsets_before_words(self, fc7: Tensor) -> Tensor | None:
        return self.locator.linear(fc7) if tuple(self.locator.inputs) == ("fc7",) else None

    def initialise(self, std: float) -> None:
        draw_normal(self, std)
        self.open_forget_gates()

    def adopt(self, old: State) -> State:
        """Adapt another decoder's state dict to this vocabulary, for a warm start.

        Words in both vocabularies keep their embedding and classifier rows. The rows of new words
        keep this decoder's initial values.
        """
        stored = unpack_json(old["words"])
        if not isinstance(stored, dict) or "words" not in stored:  # Another kind of decoder.
            return {}
        old_ids, ids = Vocabulary(stored["words"]).ids, self.vocabulary.ids
        shared = [(i, old_ids[word]) for word, i in ids.items() if word in old_ids]
        logger.info("%d of the %d words are known already.", len(shared) - 2, len(ids) - 2)
        rows, old_rows = torch.tensor(shared).T
        adopted = dict(old)
        for key, new in self.state_dict().items():
            if key not in old or not new.is_floating_point():
                continue
            new, before = new.cpu(), old[key].to(new.dtype)
            if key.startswith(_PER_TOKEN) and before.shape[1:] == new.shape[1:]:
                adopted[key] = new.index_copy(0, rows, before[old_rows])
            elif key.endswith("weight_ih_l0") and new.shape == (len(before), 2 * before.shape[1]):
                # The old LSTM was unguided. Zero weights for the guidance keep its behaviour.
                logger.info("%s keeps its weights, and those for the guidance are new.", key)
                adopted[key] = torch.cat([before, torch.zeros_like(before)], dim=1)
        return adopted

    def is_readable(self, caption: str) -> bool:
        return bool(caption) and UNKNOWN not in caption

    def read_query(self, text: str) -> str:
        return known_words(self.vocabulary, text)

    def searchable(self, regions: RegionCodes) -> RegionCodes:
        if "fc7" in self.locator.inputs:
            return regions
        return regions._replace(fc7=regions.fc7[:, :0])  # fc7 is large, and search does not use it.
