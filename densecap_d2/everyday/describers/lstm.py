"""The describer of `cocg` and `general`, whose LSTMs write a phrase around each name."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...modeling.decoders import BoxTargets, RegionCodes
from ...modeling.decoders.lstm import LSTMDecoder
from ...modeling.decoders.lstm.network import Forced
from ...modeling.options import Options
from ...modeling.records import select
from ...modeling.roi_heads.context import build_context
from ...structures import END
from ..lexicon import NAME, OTHER, Lexicon
from ..networks.siglip import Siglip
from ..regions import Named
from .grammar import Grammar
from .mentions import EmbedNames, FreeMentions, Mention, ObjectMentions
from .phrase_bank import PhraseBank
from .restraint import Restraint
from .templates import Templates, close_gaps


class LSTMDescriber(nn.Module):
    """Writes a template such as "a white <name> on the <other>", and fills in its slots.

        P(caption | region) = P(name | region) P(template | name, region)

    It holds the papers' context source and LSTM decoder. The embeddings of the region, of its name
    and of any mention are added to the code and the context that those LSTMs read.
    """

    def __init__(
        self,
        cfg: CfgNode,
        lexicon: Lexicon,
        embed_names: EmbedNames,
        siglip: Siglip,
        mentions: type[FreeMentions | ObjectMentions],
    ) -> None:
        """
        Args:
            embed_names: gives the embeddings of class names.
            siglip: embeds the phrases that have no picture.
            mentions: the class that decides which other things a caption may mention.
        """
        super().__init__()
        options = cfg.MODEL.DENSECAP
        self.lexicon, self.embed_names = lexicon, embed_names
        self.learning, self.sentences = options.NAMING.TRAINING, options.NAMING.SENTENCES
        self.context = build_context(cfg)
        self.lstm = LSTMDecoder(cfg, lexicon.stored)
        self.name_input = nn.Linear(2 * siglip.width, options.DIM)
        self.mentions = mentions(cfg, lexicon, embed_names, siglip.width)
        self.templates, self.restraint = Templates(lexicon), Restraint(options.DECODER, lexicon)
        self.phrase_bank = PhraseBank(cfg, lexicon, siglip)

    def losses(self, regions: Named, texts: Sequence[str], boxes: BoxTargets) -> dict[str, Tensor]:
        """Compute the losses of R foreground proposals, which have their true names."""
        code, context = regions.code, regions.context
        sees = torch.rand(len(code), 1, device=code.device) > self.learning.BLIND_SHARE
        partly_blind = regions.codes._replace(code=code * sees, context=context * sees)
        forced, losses = self._read(regions._replace(codes=partly_blind), texts)
        losses["loss_caption"] = forced.loss()
        losses["loss_box"] = boxes.loss(regions.freedom * forced.offsets)
        if self.phrase_bank.file:
            forced, _ = self._read(*self.phrase_bank.draw(like=regions))
            losses["loss_phrases"] = self.learning.PHRASE_LOSS_WEIGHT * forced.loss()
        return losses

    def generate(self, regions: Named, options: Options) -> tuple[list[str], Tensor, Tensor]:
        """Return the captions of R regions, their confidences (R,) and the box offsets (R, 4)."""
        tokens, confidences, offsets = self.generate_tokens(regions, options)
        texts = self.token_texts
        captions = [" ".join(texts[t] for t in row if t != END) for row in tokens.tolist()]
        return captions, confidences, offsets

    def generate_tokens(self, regions: Named, options: Options) -> tuple[Tensor, Tensor, Tensor]:
        """Do the work of `generate`, but give the captions as indices (R, T) into `token_texts`.

        A confidence is the certainty of the names times the LSTM's confidence in the template.
        """
        mention = self.mentions.choose(regions)
        templates, fluency, offsets = self._write(regions, mention, options)
        confidences = regions.certainty * mention.certainty * fluency
        tokens = close_gaps(self._fill_in(templates, regions, mention))
        return tokens, confidences, regions.freedom * offsets

    @property
    def token_texts(self) -> Sequence[str]:
        return self.templates.token_texts

    def trace(self, region: Named, options: Options) -> tuple[list[str], Tensor]:
        """Caption one region, and return its W words with the box offsets (W + 1, 4) after each.

        The LSTM reads a name as one token, so all the words of a name have the same offsets.
        """
        mention = self.mentions.choose(region)
        template, _, final = self._write(region, mention, options)
        tokens = [token for token in template[0].tolist() if token != END]
        copies = select(self._inputs(region, mention), template.new_zeros(len(tokens)))
        before_each = self.lstm(copies, [tokens[:count] for count in range(len(tokens))]).offsets
        filled = self._fill_in(template, region, mention)[0, : len(tokens)].tolist()
        parts = [self.token_texts[token].split() * (token != END) for token in filled]
        rows = [0, *(count for count, words in enumerate(parts, 1) for _ in words)]
        offsets = region.freedom * torch.cat([before_each, final])[rows]
        return [word for words in parts for word in words], offsets

    def bare_offsets(self, regions: Named) -> Tensor:
        """Return the box offsets (R, 4) for captions that are only the regions' names."""
        inputs = self._inputs(regions, self.mentions.choose(regions))
        bare = [[self.lexicon.vocabulary.ids[NAME]]] * len(regions.code)
        return regions.freedom * self.lstm(inputs, bare).offsets

    def hint_logits(self, regions: Named, words: Sequence[str]) -> Tensor:
        """Return the logits (R, len(words)) that each region's hint alone gives these words.

        The result is (R, 0) if the regions have no hint, or the vocabulary lacks one of the words.
        """
        ids, hint = self.lexicon.vocabulary.ids, regions.codes.hint
        if hint is None or not set(words) <= ids.keys():
            return regions.code[:, :0]
        weights = self.lstm.classifier.weight[[ids[word] for word in words]]
        return hint @ (weights - weights.mean(dim=0)).T

    def is_readable(self, caption: str) -> bool:
        return self.lstm.is_readable(caption)

    def subject_of(self, caption: str) -> str:
        """Return the caption's subject. With detected objects, names of one kind count as one."""
        subject = self.lexicon.subject_of(caption)
        return self.lexicon.kind_of(subject) if self.mentions.slots else subject

    def likeness(self, subjects: Sequence[str]) -> Tensor:
        """Return the cosines (R, R) of the subjects' embeddings, and 0 for one that is no name.

        Two people also get 0, since one is often in front of another, or held by them.
        """
        ids = [self.lexicon.names.ids.get(subject, -1) for subject in subjects]
        names = torch.tensor(ids, dtype=torch.long, device=self.name_input.weight.device)
        directions = self.embed_names(names) * (names >= 0)[:, None]
        is_person = names == self.lexicon.names.ids.get("person", -1)
        return (directions @ directions.T).masked_fill(is_person[:, None] & is_person, 0)

    def _write(
        self, regions: Named, mention: Mention, options: Options
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Decode the templates, none of which may spell out its region's name."""
        costs = mention.costs.scatter(1, self.templates.tokens_of_name[regions.names], torch.inf)
        ruled_out = mention.ruled_out | self.restraint.ruled_out(regions)
        grammar = self._grammar(regions, mention._replace(costs=costs, ruled_out=ruled_out))
        return self.lstm.generate_tokens(self._inputs(regions, mention), options, grammar)

    def _read(self, regions: Named, texts: Sequence[str]) -> tuple[Forced, dict[str, Tensor]]:
        """Run teacher forcing on the texts' templates, and return any loss of the mentions too."""
        mention, captions, losses = self.mentions.teach(regions, texts, self.templates)
        inputs, grammar = self._inputs(regions, mention), self._grammar(regions, mention)
        return self.lstm(inputs, captions, grammar), losses

    def _inputs(self, regions: Named, mention: Mention) -> RegionCodes:
        """Add the embeddings of the region, its name and its mention to its code and context."""
        both = torch.cat([regions.embedding, self.embed_names(regions.names)], dim=1)
        added = mention.vector + self.name_input(both * regions.embedding.shape[1] ** 0.5 / 2)
        context = regions.context + added if regions.context.shape[1] else regions.context
        return regions.codes._replace(code=regions.code + added, context=context)

    def _grammar(self, regions: Named, mention: Mention) -> Grammar:
        return Grammar(
            hint=regions.codes.hint,
            costs=mention.costs,
            vocabulary=self.lexicon.vocabulary,
            sentences=self.sentences,
            restraint=self.restraint,
            ruled_out=mention.ruled_out,
            gate=self.mentions.gate,
            other_hint=mention.hint,
        )

    def _fill_in(self, templates: Tensor, regions: Named, mention: Mention) -> Tensor:
        tokens = self.templates.fill_in(templates, NAME, regions.names)
        if mention.names is None:
            return tokens
        return self.templates.fill_in(tokens, OTHER, mention.names.clamp(min=0))
