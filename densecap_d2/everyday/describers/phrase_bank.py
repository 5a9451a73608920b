"""Phrases without pictures, from which the LSTM learns words and their order."""

from functools import cached_property

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ...modeling.records import zeros_like
from ..lexicon import Lexicon, read_lines
from ..networks.siglip import Siglip
from ..regions import Named


class PhraseBank:
    """Draws lines of INPUT.DENSECAP.PHRASES, and makes up a region for each."""

    def __init__(self, cfg: CfgNode, lexicon: Lexicon, siglip: Siglip) -> None:
        self.file, self._cache = cfg.INPUT.DENSECAP.PHRASES, cfg.SOLVER.FEATURE_CACHE
        self._lexicon, self._siglip = lexicon, siglip
        self._options = cfg.MODEL.DENSECAP.NAMING.TRAINING
        self._vectors: Tensor | None = None

    def draw(self, like: Named) -> tuple[Named, list[str]]:
        """Return random phrases, and for each a region in the shapes of `like`.

        A region has only its phrase's name and text embedding. Noise is added to that, so that the
        LSTM cannot read the exact words from it.
        """
        if self._vectors is None:
            vectors = self._siglip.embed_texts(self._phrases, like.code.device, self._cache)
            self._vectors = F.normalize(vectors - vectors.mean(dim=0))
        rows = torch.randint(len(self._phrases), (self._options.PHRASES_PER_STEP,))
        texts, vectors = [self._phrases[row] for row in rows.tolist()], self._vectors[rows]
        noise = self._options.PHRASE_NOISE * F.normalize(torch.randn_like(vectors))
        names = like.names.new_tensor(self._lexicon.subject_ids(texts))
        blank = zeros_like(like, len(texts))
        return blank._replace(names=names, embedding=F.normalize(vectors + noise)), texts

    @cached_property
    def _phrases(self) -> list[str]:
        return [
            " ".join(words) for words in read_lines(self.file, self._lexicon.vocabulary.tokenizer)
        ]
