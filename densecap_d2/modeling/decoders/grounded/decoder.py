"""The default model's decoder, whose captions mention only what the model has detected."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ....checkpoint.model_file import State, unpack_json
from ....structures import Corpus
from ...detectors.owlvit import OwlNetwork
from ...extras import Extras
from .. import DECODER_REGISTRY, BoxTargets, RegionCodes
from ..lstm.locator import Locator
from ..lstm.network import Forced
from ..naming.decoder import NAME, NamingDecoder, Plan
from .namer import GroundedNamer
from .relations import LAYOUT, MentionChooser, nearness
from .retrieval import GroundedRetriever

OTHER = "<other>"  # The token that stands for the name of the other thing.
_NEVER = -1e4  # A logit.


@DECODER_REGISTRY.register()
class GroundedDecoder(NamingDecoder):
    """Words a phrase such as "a white <name> on the <other>" around two names.

    The first is the region's. The second, if any, is that of a context object which the model is
    sure of. The LSTMs are told both names and where the object lies, and supply the other words.

    It needs `GroundedROIHeads`, which names the regions and the objects.
    """

    namer: GroundedNamer
    mentioned_as: Tensor  # (names,): the name by which another region's caption mentions each

    @classmethod
    def learn_vocabulary(cls, cfg: CfgNode, corpus: Corpus) -> dict:
        vocabulary = super().learn_vocabulary(cfg, corpus)
        return vocabulary | {"words": list(dict.fromkeys([*vocabulary["words"], OTHER]))}

    def __init__(self, cfg: CfgNode, vocabulary: dict) -> None:
        options = cfg.MODEL.DENSECAP
        self._short_names = dict(options.DECODER.SHORT_NAMES)
        self.detector = OwlNetwork.from_config(cfg)
        super().__init__(cfg, vocabulary)
        self.mention_thresh = options.DECODER.MENTION_THRESH
        self.mention_bonus = options.DECODER.MENTION_BONUS
        self.chooser = MentionChooser(self.siglip.width)
        self.mention_briefing = nn.Linear(self.siglip.width + LAYOUT, options.DIM, bias=False)
        self.retriever = GroundedRetriever(self, cfg)
        self.hint_gate = nn.Linear(options.DIM, 2)
        self.locator = _AnchoredLocator(
            options.NAMING.ANCHOR_IOUS,
            inputs=self.locator.inputs,
            fc_dim=cfg.MODEL.ROI_BOX_HEAD.FC_DIM,
            dim=options.DIM,
        )

    def detector_queries(self) -> Tensor:
        if self.training:
            self.embed_new_names()
        return self.namer.queries

    def embed_new_names(self) -> None:
        super().embed_new_names()
        queries = self.namer.queries
        if rows := queries.any(dim=1).logical_not().nonzero().squeeze(1).tolist():
            texts = [f"a {self.names.names[row]}" for row in rows]
            queries[rows] = self.detector.embed_texts(texts, queries.device)

    def losses(
        self, regions: RegionCodes, texts: Sequence[str], boxes: BoxTargets
    ) -> dict[str, Tensor]:
        """Add the loss of choosing the object that each text mentions, or none if unseen."""
        names, others = self._split(texts)[0], self._mentions(texts)
        logits = self._mention_logits(regions, names)
        chosen = self._mentioned_object(regions, others)
        choice = F.pad(chosen, (1, 0), value=0.5).argmax(dim=1)
        mention = F.cross_entropy(logits, choice, reduction="sum") / max(len(choice), 1)
        mention = self.learning.MENTION_LOSS_WEIGHT * mention
        return super().losses(regions, texts, boxes) | {"loss_mention": mention}

    def read_out(self, hidden: dict[str, Tensor], extras: Extras) -> Tensor:
        """Mix the region's hint with the mentioned object's, by a gate on the LSTM's state.

        So a colour before the second name is that object's colour.
        """
        own, other = self.hint_gate(hidden["caption"]).split(1, dim=-1)
        hint = (own + 2).sigmoid() * extras.hint + (other - 2).sigmoid() * extras.other_hint
        return super().read_out(hidden, Extras(hint=hint))

    def subject_of(self, caption: str) -> str:
        """Return the kind of the caption's name, so that a man and a person count as one."""
        subject = super().subject_of(caption)
        return self.kinds.get(subject, subject)

    def adopt(self, old: State) -> State:
        """Also start the token <other> from the weights of <name>, if the old decoder lacks it."""
        adopted, ids = super().adopt(old), self.vocabulary.ids
        if "classifier.bias" in adopted and OTHER not in unpack_json(old["words"])["words"]:
            for key in ("embedding.weight", "classifier.weight", "classifier.bias"):
                if len(adopted[key]) == len(ids):
                    adopted[key][ids[OTHER]] = adopted[key][ids[NAME]]
        return adopted

    def _build_namer(self, cfg: CfgNode) -> GroundedNamer:
        options = cfg.MODEL.DENSECAP
        return GroundedNamer(
            names=len(self.names),
            width=self.siglip.width,
            dim=options.DIM,
            detector_width=self.detector.width,
            zero_shot_weight=options.DECODER.ZERO_SHOT_WEIGHT,
            options=options.NAMING,
            area_power=options.DECODER.ZERO_SHOT_AREA_POWER,
        )

    def _name_tables(self) -> dict[str, list]:
        ids = self.names.ids
        short = [ids.get(self._short_names.get(name, name), i) for name, i in ids.items()]
        return super()._name_tables() | {"mentioned_as": short}

    def _plan(self, regions: RegionCodes) -> Plan:
        """Choose the object to mention, and multiply the confidence by the root of its score."""
        extras, ids = regions.extras, self.vocabulary.ids
        names = extras.name
        logits = self._mention_logits(regions, names)
        choice = torch.cat([logits[:, :1] - self.mention_bonus, logits[:, 1:]], dim=1).argmax(dim=1)
        chosen = F.one_hot(choice, logits.shape[1])[:, 1:]  # All zeros for no mention.
        others = self.mentioned_as[(chosen * extras.object_names).sum(dim=1)]
        others = others.where(choice > 0, -1)
        regions = self._with_mention(regions, others, chosen.float())

        costs = logits.new_zeros(names.shape[0], len(ids))
        costs[:, ids[OTHER]] = torch.where(choice > 0, 0, torch.inf)
        costs = costs.scatter(1, self.tokens_of_name[names], torch.inf)
        sureness = (chosen * extras.object_scores).sum(dim=1).where(choice > 0, 1)
        return Plan(
            regions=self._with_name_and_embedding(
                regions, self.namer.centred(extras.embedding), names
            ),
            names={NAME: names, OTHER: others.clamp(min=0)},
            certainty=extras.certainty * sureness.sqrt(),
            costs=costs,
        )

    def _forced(self, regions: RegionCodes, centred: Tensor, texts: Sequence[str]) -> Forced:
        others = self._mentions(texts)
        told = self._with_mention(regions, others, self._mentioned_object(regions, others))
        return super()._forced(told, centred, texts)

    def _with_mention(self, regions: RegionCodes, others: Tensor, chosen: Tensor) -> RegionCodes:
        """Add the other thing to what the LSTMs read.

        Args:
            others: (R,), its name, or -1.
            chosen: (R, K), one-hot over the context objects. All zeros pass only the name.
        """
        extras = regions.extras
        name = self.namer.directions(others) * (others >= 0)[:, None]
        where = (chosen[..., None] * extras.object_layouts).sum(dim=1)
        hint = (chosen[..., None] * extras.object_hints).sum(dim=1)
        told = self.mention_briefing(torch.cat([name * name.shape[1] ** 0.5 / 2, 3 * where], dim=1))
        context = regions.context + told if regions.context.shape[1] else regions.context
        kept = Extras(hint=extras.hint, overlap=extras.overlap, other_hint=hint)
        return RegionCodes(regions.fc7, regions.code + told, context, kept)

    def _mention_logits(self, regions: RegionCodes, names: Tensor) -> Tensor:
        extras, directions = regions.extras, self.namer.directions()
        scores = extras.object_scores
        logits = self.chooser(
            directions[names], directions[extras.object_names], extras.object_layouts, scores
        )
        return logits.masked_fill(F.pad(scores <= self.mention_thresh, (1, 0)), _NEVER)

    def _mentioned_object(self, regions: RegionCodes, others: Tensor) -> Tensor:
        """Mark (R, K) the nearest object of the kind of `others` that the model is sure of."""
        extras = regions.extras
        kinds = self.kind_of_name[self.mentioned_as]
        fits = (kinds[extras.object_names] == kinds[others][:, None]) & (others >= 0)[:, None]
        fits &= extras.object_scores > self.mention_thresh
        nearest = nearness(extras.object_layouts).masked_fill(~fits, _NEVER).argmax(dim=1)
        return (F.one_hot(nearest, fits.shape[1]) * fits).float()

    def _mentions(self, texts: Sequence[str]) -> Tensor:
        """Return the second name (R,) in each text, or -1."""
        others = [
            self.names.ids[" ".join(words[found[1]])] if len(found) > 1 else -1
            for words in map(self._words, texts)
            for found in [self.names.mentions(words)]
        ]
        return self.mentioned_as.new_tensor(others)

    def _frame(self, words: list[str]) -> list[str]:
        subject, mentions, frame = self.names.subject(words), self.names.mentions(words), [*words]
        for other in mentions[1:2]:
            frame[other] = [OTHER]
        frame[subject] = [NAME]
        return frame


class _AnchoredLocator(Locator):
    """Moves a box less the better a detection fits it, since the detector's boxes are sharper."""

    def __init__(self, ious: tuple[float, float], **plain: Any) -> None:
        """A box is moved freely up to the first of the `ious`, and not at all from the second."""
        super().__init__(**plain)
        self.ious = ious

    def forward(self, regions: RegionCodes, hidden: dict[str, Tensor]) -> Tensor:
        free, fixed = self.ious
        freedom = ((fixed - regions.extras.overlap) / (fixed - free)).clamp(0, 1)
        return freedom * super().forward(regions, hidden)
