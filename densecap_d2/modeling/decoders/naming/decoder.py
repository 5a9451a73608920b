"""The `general` model's decoder, which picks a class name and writes a phrase around it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ....checkpoint.model_file import ModelFile, State, unpack_json
from ....errors import DenseCapError
from ....io.files import read_text
from ....structures import END, TOKENIZERS, UNKNOWN, Corpus, Names, Vocabulary
from ...options import Options
from .. import DECODER_REGISTRY, BoxTargets, RegionCodes
from ..base import Candidates
from ..lstm.hinted import HintedDecoder
from ..lstm.network import Forced, States
from .namer import Namer
from .retrieval import Retriever
from .siglip import Siglip

NAME = "<name>"  # The slot for the class name, which saves the LSTM from learning every name.
_REPEATABLE = ("a", "an", "the")
_NEVER_LAST = (*_REPEATABLE, "and", "are", "has", "is", "its", "of", "with")  # In a sentence.
# How a name begins if it takes "an": "an hourglass", but "a urinal" and "a ewe".
_VOWEL_SOUND = re.compile("hour|[ai]|e(?!u|w)|o(?!ne)|u(?!ni|k|[rst][aeiou]|sb)")
# For these two-word names, the penalty of `Namer.doubts` applies to the first word.
_BY_FIRST_WORD = {
    n.split()[0]: n for n in ("living room", "parking lot", "teddy bear", "tennis court")
}
# Tensors with a row for each name, in this decoder or a subclass.
_PER_NAME = ("namer.vectors", "namer.prior", "namer.queries", "namer.score_bias")


class Plan(NamedTuple):
    """The class names and token penalties that are chosen before the LSTMs write R captions."""

    regions: RegionCodes  # The LSTMs' inputs, with the names' embeddings added.
    names: dict[str, Tensor]  # Maps each slot, such as <name>, to its names' indices (R,).
    certainty: Tensor  # (R,): the probability that the chosen names are right
    costs: Tensor  # (R, tokens): subtracted from each token's log-probability


@DECODER_REGISTRY.register()
class NamingDecoder(HintedDecoder):
    """Chooses a class name for each region, such as "cup", and then writes a phrase around it.

        P(caption | region) = P(name | region) P("a white <name> on a table" | name, region)

    The LSTM receives the SigLIP embeddings of the name and the region as input. A phrase's text
    embedding can replace the region's, so the LSTM can also train on phrases without images.
    """

    searches_whole_pictures = True

    name_of_token: Tensor  # (tokens,): each token's name id, or len(names) if it is no name
    tokens_of_name: Tensor  # (names, L): each name's token ids, padded with the end token
    takes_an: Tensor  # (names,): 1 if the name's article is "an", and 0 for "a"
    kind_of_name: Tensor  # (names,): the first name of its group in DECODER.KINDS, or itself

    @classmethod
    def learn_vocabulary(cls, cfg: CfgNode, corpus: Corpus) -> dict:
        """Extend the words and class names of MODEL.WEIGHTS, if any, with the training data's.

        Returns:
            A dict with the "tokenizer", "words" and "names". In fine-tuning, "taught" lists the
            names found in the training phrases, whose embeddings `Namer.imprint` learns.
        """
        options = cfg.INPUT.DENSECAP
        stored = ModelFile.named_by(cfg).vocabulary
        old = stored if isinstance(stored, dict) and "names" in stored else {}
        listed, unpictured = (
            _read_lines(f, options.TOKENIZER) for f in (options.NAMES, options.PHRASES)
        )
        names = Names([*old.get("names", ()), *map(" ".join, listed)])

        def phrases() -> Iterable[list[str]]:
            return chain(map(TOKENIZERS[options.TOKENIZER], corpus.phrases()), unpictured)

        counts, subjects = Counter(chain(*listed)), set()
        for words in phrases():
            counts.update([*words, NAME])
            subjects.add(names.guess(words))
        new = Vocabulary.from_counts(
            counts,
            size=options.VOCABULARY_SIZE,
            min_count=options.MIN_WORD_COUNT,
            tokenizer=options.TOKENIZER,
        )
        more, taught = sorted(subjects - {""}), []
        if old:  # In fine-tuning, the embeddings of new names are learned from their regions.
            found = names.find_new(list(phrases()), known=old["words"])
            more = [word for word in found if word in new.ids]
            taught = [*old.get("taught", ()), *more]
        return {
            "tokenizer": options.TOKENIZER,
            "words": list(dict.fromkeys([NAME, *old.get("words", ()), *new.words])),
            "names": Names([*names.names, *more]).names,
            **({"taught": taught} if taught else {}),
        }

    def __init__(self, cfg: CfgNode, vocabulary: dict) -> None:
        options = cfg.MODEL.DENSECAP
        groups = [line.split(", ") for line in options.DECODER.KINDS]
        self.kinds = {name: group[0] for group in groups for name in group}
        super().__init__(cfg, vocabulary)
        self.learning, self.sentences = options.NAMING.TRAINING, options.NAMING.SENTENCES
        self.siglip = Siglip.from_config(cfg)
        self.namer = self._build_namer(cfg)
        # Projects the embeddings of the region and its name into the LSTMs' inputs.
        self.briefing = nn.Linear(2 * self.siglip.width, options.DIM)
        self.retriever = Retriever(self, cfg)
        self._phrases_file, self._cache = cfg.INPUT.DENSECAP.PHRASES, cfg.SOLVER.FEATURE_CACHE

    def use_vocabulary(self, vocabulary: dict) -> None:
        super().use_vocabulary(vocabulary)
        self.names = Names(vocabulary["names"])
        self.taught = [self.names.ids[name] for name in vocabulary.get("taught", ())]
        for key, rows in self._name_tables().items():
            table = self.get_buffer("words").new_tensor(rows, dtype=torch.long)
            self.register_buffer(key, table, persistent=False)

    def _build_namer(self, cfg: CfgNode) -> Namer:
        options = cfg.MODEL.DENSECAP
        return Namer(
            names=len(self.names),
            width=self.siglip.width,
            dim=options.DIM,
            zero_shot_weight=options.DECODER.ZERO_SHOT_WEIGHT,
            options=options.NAMING,
        )

    def _name_tables(self) -> dict[str, list]:
        """Build lookup tables, so that decoding needs no strings and can be traced for ONNX."""
        ids, names = self.vocabulary.ids, self.names.names
        spellings = list(map(self.vocabulary.encode, names))
        longest = max(map(len, spellings), default=0)
        return {
            "name_of_token": [
                self.names.ids.get(_BY_FIRST_WORD.get(w, w), len(names)) for w in ids
            ],
            "tokens_of_name": [row + [END] * (longest - len(row)) for row in spellings],
            "takes_an": [bool(_VOWEL_SOUND.match(name)) for name in names],
            "kind_of_name": [
                self.names.ids.get(self.kinds.get(name, name), i) for i, name in enumerate(names)
            ],
        }

    @property
    def token_texts(self) -> Sequence[str]:
        """The texts of the LSTM's tokens, then of the articles "a" and "an", then of the names."""
        return (*self.vocabulary.tokens, "a", "an", *self.names.names)

    def losses(
        self, regions: RegionCodes, texts: Sequence[str], boxes: BoxTargets
    ) -> dict[str, Tensor]:
        """Compute "loss_name", "loss_caption", "loss_box" and, with a PHRASES file, "loss_phrases".

        This also updates the namer in place: it embeds new names, and calls `Namer.imprint`.
        """
        if not self.names:
            raise DenseCapError("The model has no vocabulary. Train it with DenseCapTrainer.")
        self.embed_new_names()
        embeddings, (names, _) = self._embed(regions), self._split(texts)
        self.namer.imprint(regions, embeddings, names, self.taught)
        logits = self.namer(regions, embeddings)
        naming = F.cross_entropy(logits, names, ignore_index=-1, reduction="sum")

        seeing = torch.rand(len(names), 1, device=names.device) > self.learning.BLIND_SHARE
        partly_blind = regions._replace(
            code=regions.code * seeing, context=regions.context * seeing
        )
        forced = self._forced(partly_blind, self.namer.centred(embeddings), texts)
        losses = {
            "loss_name": self.learning.NAME_LOSS_WEIGHT * naming / max(len(names), 1),
            "loss_caption": forced.loss(),
            "loss_box": boxes.loss(forced.offsets),
        }
        if self._phrases_file:
            blank = regions.blank(self.learning.PHRASES_PER_STEP)
            losses["loss_phrases"] = self.learning.PHRASE_LOSS_WEIGHT * self._phrases_loss(blank)
        return losses

    def generate_tokens(
        self, regions: RegionCodes, options: Options
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Choose the names, decode a template such as "a white <name>", and fill in its slots.

        Returns:
            Indices (R, max_tokens) into `token_texts`, the confidences (R,) and the box offsets
            (R, 4). A confidence is `Plan.certainty` times the LSTM's confidence in the template.
        """
        informed, names, certainty, costs = self._plan(regions)
        informed = informed._replace(extras=informed.extras.adding(costs=costs))
        tokens, fluency, offsets = super().generate_tokens(informed, options)
        for slot, name in names.items():
            tokens = self._fill_in(tokens, slot, name)
        return tokens, certainty * fluency, offsets

    def best_names(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Choose each region's most probable group in DECODER.KINDS, and its best name there.

        A name in no group is a group of its own. Without groups, "handbag" could beat a person
        whose probability is split between "man" and "woman".

        Args:
            probabilities: (R, names).

        Returns:
            The group's total probability (R,), and the name's index (R,).
        """
        kinds = self.kind_of_name.expand_as(probabilities)
        totals = torch.zeros_like(probabilities).scatter_add(1, kinds, probabilities)
        certainty, kind = totals.max(dim=1)
        return certainty.clamp(max=1), (probabilities * (kinds == kind[:, None])).argmax(dim=1)

    def step(
        self, states: States, tokens: Tensor, among: list[int] | None = None
    ) -> tuple[States, Tensor]:
        """Run `LSTMNetwork.step`, and subtract `extras.costs` from the log-probabilities.

        The costs are updated in the returned states, so that only articles can occur twice, and a
        caption cannot end before <name>. With NAMING.SENTENCES, it cannot end on a word such as
        "and" either. `among` is ignored.
        """
        states, log_probs = super().step(states, tokens)
        ids = self.vocabulary.ids
        costs = states.extras.costs.scatter(1, tokens[:, None], torch.inf)
        may_end = costs[:, ids[NAME]].isinf()
        if self.sentences:
            never_last = tokens.new_tensor([ids[word] for word in _NEVER_LAST if word in ids])
            may_end = may_end & (tokens[:, None] != never_last).all(dim=1)
        costs[:, END] = torch.where(may_end, 0, torch.inf)
        log_probs -= costs
        costs[:, [ids[word] for word in _REPEATABLE if word in ids]] = 0
        return states._replace(extras=states.extras.adding(costs=costs)), log_probs

    def offsets_for(self, regions: RegionCodes, texts: Sequence[str]) -> Tensor:
        if regions.extras.has("offsets"):  # `searchable` has precomputed the offsets.
            return regions.extras.offsets
        return self(self._plan(regions).regions, self._split(texts)[1]).offsets

    def searchable(self, regions: RegionCodes) -> RegionCodes:
        nothing = regions.code[:, :0]
        regions = regions._replace(extras=regions.extras.adding(embedding=self._embed(regions)))
        offsets = self.offsets_for(regions, [NAME] * len(nothing))
        extras = self.retriever.summarise(regions).adding(offsets=offsets)
        return RegionCodes(nothing, nothing, nothing, extras)

    def score_hits(self, candidates: Candidates, text: str, floor: float) -> tuple[Tensor, Tensor]:
        """Score the candidates with the `Retriever`, which takes any words. Ignore `floor`."""
        scores = self.retriever.score(candidates, text)
        return scores, (scores + math.log(self.retriever.options.LEAST_CHANCE)).sigmoid()

    def subject_of(self, caption: str) -> str:
        words = caption.split()
        return " ".join(words[self.names.subject(words)])

    def read_query(self, text: str) -> str:
        if not TOKENIZERS["unicode"](text):
            raise DenseCapError(f'{text!r} has no words. Search for a phrase such as "a red car".')
        return text

    def adopt(self, old: State) -> State:
        """Adapt another decoder's state dict to this one's words and names, for a warm start.

        Names in both lists keep their rows, and new names get rows of zeros.
        """
        adopted = super().adopt(old)
        if "namer.vectors" in adopted and old["namer.centre"].shape == self.namer.centre.shape:
            old_names = Names(unpack_json(old["words"])["names"])
            rows = torch.tensor([old_names.ids.get(name, -1) for name in self.names.names])
            for key in old.keys() & _PER_NAME:  # New names index the appended row of zeros.
                adopted[key] = torch.cat([old[key], torch.zeros_like(old[key][:1])])[rows]
        return adopted

    def _embed(self, regions: RegionCodes) -> Tensor:
        if regions.extras.has("embedding"):
            return regions.extras.embedding
        return self.siglip.embed_regions(regions.extras.pooled)

    def _plan(self, regions: RegionCodes) -> Plan:
        """Choose each region's name, and the penalties for mentioning other objects."""
        embeddings = self._embed(regions)
        certainty, names = self.namer.choose(regions, embeddings)
        informed = self._with_name_and_embedding(regions, self.namer.centred(embeddings), names)
        # Penalise other objects, as in "on a couch", unless SigLIP finds them in the image.
        doubts = F.pad(self.namer.doubts(regions, embeddings), (0, 1))
        costs = doubts[:, self.name_of_token].scatter(1, self.tokens_of_name[names], torch.inf)
        return Plan(informed, {NAME: names}, certainty, costs)

    def _forced(self, regions: RegionCodes, centred: Tensor, texts: Sequence[str]) -> Forced:
        """Run teacher forcing on the texts' templates, with each text's true name as an input."""
        names, captions = self._split(texts)
        return self(self._with_name_and_embedding(regions, centred, names), captions)

    def _fill_in(self, frames: Tensor, slot: str, names: Tensor) -> Tensor:
        """Replace the token `slot` in templates (R, T) with the names (R,), and fix "a" or "an".

        The result indexes `token_texts`.
        """
        ids, first_article = self.vocabulary.ids, len(self.vocabulary)
        is_article = (frames == ids.get("a", -1)) | (frames == ids.get("an", -1))
        before_name = F.pad(frames[:, 1:], (0, 1)) == ids[slot]
        articles = first_article + self.takes_an[names]
        frames = torch.where(is_article & before_name, articles[:, None], frames)
        return torch.where(frames == ids[slot], first_article + 2 + names[:, None], frames)

    def _words(self, text: str) -> list[str]:
        return TOKENIZERS[self.vocabulary.tokenizer](text)

    def _frame(self, words: list[str]) -> list[str]:
        """Return the words with <name> in the place of their subject."""
        frame = [*words]
        frame[self.names.subject(words)] = [NAME]
        return frame

    def _split(self, texts: Iterable[str]) -> tuple[Tensor, list[list[int]]]:
        """Return the index (R,) of each text's subject name or -1, and its template's token ids."""
        names, captions = [], []
        for words in map(self._words, texts):
            names.append(self.names.ids.get(" ".join(words[self.names.subject(words)]), -1))
            captions.append(self._token_ids(self._frame(words)))
        return self.namer.prior.new_tensor(names, dtype=torch.long), captions

    def _token_ids(self, frame: list[str]) -> list[int]:
        ids = self.vocabulary.ids
        return [ids.get(word, ids[UNKNOWN]) for word in frame]

    def _with_name_and_embedding(
        self, regions: RegionCodes, centred: Tensor, names: Tensor
    ) -> RegionCodes:
        """Add each region's embedding and name to the code and context that the LSTMs read."""
        both = torch.cat([centred, self.namer.directions(names)], dim=1)
        briefing = self.briefing(both * centred.shape[1] ** 0.5 / 2)
        context = regions.context + briefing if regions.context.shape[1] else regions.context
        return regions._replace(code=regions.code + briefing, context=context)

    def _phrases_loss(self, blank: RegionCodes) -> Tensor:
        """Return the caption loss on random phrases from INPUT.DENSECAP.PHRASES, without images.

        A phrase's text embedding replaces the region's embedding. Noise is added, so that the LSTM
        cannot read the exact words from it.
        """
        phrases, vectors = self._phrases
        rows = torch.randint(len(phrases), (len(blank.code),))
        noise = self.learning.PHRASE_NOISE * F.normalize(torch.randn_like(vectors[rows]))
        noisy = F.normalize(vectors[rows] + noise)
        return self._forced(blank, noisy, [phrases[row] for row in rows.tolist()]).loss()

    @cached_property
    def _phrases(self) -> tuple[list[str], Tensor]:
        lines = _read_lines(self._phrases_file, self.vocabulary.tokenizer)
        phrases = [" ".join(words) for words in lines]
        vectors = self.siglip.embed_texts(phrases, self.namer.centre.device, self._cache)
        return phrases, F.normalize(vectors - vectors.mean(dim=0))

    def embed_new_names(self) -> None:
        """Fill the all-zero rows of `namer.vectors` with their names' text embeddings, in place."""
        vectors = self.namer.vectors
        if rows := vectors.any(dim=1).logical_not().nonzero().squeeze(1).tolist():
            texts = [f"a {self.names.names[row]}" for row in rows]
            vectors[rows] = self.siglip.embed_texts(texts, vectors.device, self._cache)


def _read_lines(file: str, tokenizer: str) -> list[list[str]]:
    """Return the words of each line that has any, or nothing if no file is named."""
    if not file:
        return []
    lines = read_text(Path(file)).splitlines()
    if found := list(filter(None, map(TOKENIZERS[tokenizer], lines))):
        return found
    raise DenseCapError(f"{file} has no words. Write one name or phrase on each line.")
