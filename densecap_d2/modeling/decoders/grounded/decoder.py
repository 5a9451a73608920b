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
_NEVER = -1e4  # The logit of a choice that is ruled out.


@DECODER_REGISTRY.register()
class GroundedDecoder(NamingDecoder):
    """Writes a template such as "a white <name> on the <other>", and fills in its two slots.

    A name is a class label, such as "cup". <name> becomes the region's name. <other> is optional,
    and becomes the name of a detected context object that scores above MENTION_THRESH. The LSTMs
    receive both names and the object's relative position, and write the remaining words.
    """

    namer: GroundedNamer
    # (names,): for each name, the index of the name that fills <other>. DECODER.SHORT_NAMES can map
    # "dining table" to "table", for example.
    mentioned_as: Tensor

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
        """Return the detector's text embeddings (names, E). In training, embed new names first."""
        if self.training:
            self.embed_new_names()
        return self.namer.queries

    def embed_new_names(self) -> None:
        """Compute the SigLIP and OWL-ViT embeddings of the names that have none yet."""
        super().embed_new_names()
        queries = self.namer.queries
        if rows := queries.any(dim=1).logical_not().nonzero().squeeze(1).tolist():
            texts = [f"a {self.names.names[row]}" for row in rows]
            queries[rows] = self.detector.embed_texts(texts, queries.device)

    def losses(
        self, regions: RegionCodes, texts: Sequence[str], boxes: BoxTargets
    ) -> dict[str, Tensor]:
        """Compute the losses of `NamingDecoder`, and "loss_mention" for the choice of <other>.

        The target of "loss_mention" is the context object that `_mentioned_object` finds for the
        text's second name. It is "no mention" if there is no second name or no such object.
        """
        names, others = self._split(texts)[0], self._mentions(texts)
        logits = self._mention_logits(regions, names)
        chosen = self._mentioned_object(regions, others)
        choice = F.pad(chosen, (1, 0), value=0.5).argmax(dim=1)
        mention = F.cross_entropy(logits, choice, reduction="sum") / max(len(choice), 1)
        mention = self.learning.MENTION_LOSS_WEIGHT * mention
        return super().losses(regions, texts, boxes) | {"loss_mention": mention}

    def read_out(self, hidden: dict[str, Tensor], extras: Extras) -> Tensor:
        """Add two gated hints to the caption LSTM's state, and return the classifier's input.

        A hint is a vector of visual features: one is the region's, and one the mentioned object's.
        The gates depend on the state, so in "a cup on a red table" the word "red" can come from the
        table's hint.
        """
        own, other = self.hint_gate(hidden["caption"]).split(1, dim=-1)
        hint = (own + 2).sigmoid() * extras.hint + (other - 2).sigmoid() * extras.other_hint
        return super().read_out(hidden, Extras(hint=hint))

    def subject_of(self, caption: str) -> str:
        """Return the group in DECODER.KINDS of the caption's subject, such as "person" for "man".

        A subject that is in no group is returned as it is.
        """
        subject = super().subject_of(caption)
        return self.kinds.get(subject, subject)

    def adopt(self, old: State) -> State:
        """Return those of an older decoder's weights that a warm start may use.

        If the old vocabulary lacks <other>, that token gets a copy of the weights of <name>.
        """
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
        """Choose which context object, if any, each caption may mention as <other>.

        Choosing one multiplies the caption's confidence by the square root of the object's score.
        """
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
        """Run teacher forcing, with each text's true name and second name as inputs.

        With NAMING.SENTENCES, a second name that no context object has stays a word of the
        template. <other> could never say it, since only a context object can fill that slot.
        """
        (names, captions), others = self._split(texts), self._mentions(texts)
        chosen = self._mentioned_object(regions, others)
        if self.sentences:
            is_detected = chosen.any(dim=1)
            others = others.where(is_detected, -1)
            for row in (~is_detected).nonzero().squeeze(1).tolist():
                captions[row] = self._token_ids(super()._frame(self._words(texts[row])))
        told = self._with_mention(regions, others, chosen)
        return self(self._with_name_and_embedding(told, centred, names), captions)

    def _with_mention(self, regions: RegionCodes, others: Tensor, chosen: Tensor) -> RegionCodes:
        """Return the regions with the mentioned object's name, position and hint added.

        Args:
            others: (R,), the index of the mentioned name, or -1 for no mention.
            chosen: (R, K), one-hot over the context objects. For a row of zeros, the name is
                still added, but the position and the hint are zero.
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
        """Return logits (R, 1 + K) for no mention and each object, with weak objects masked out."""
        extras, directions = regions.extras, self.namer.directions()
        scores = extras.object_scores
        logits = self.chooser(
            directions[names], directions[extras.object_names], extras.object_layouts, scores
        )
        return logits.masked_fill(F.pad(scores <= self.mention_thresh, (1, 0)), _NEVER)

    def _mentioned_object(self, regions: RegionCodes, others: Tensor) -> Tensor:
        """Find the context object that each region's true caption mentions.

        Args:
            others: (R,), the index of the second name in each caption, or -1.

        Returns:
            (R, K), one-hot at the nearest object that scores above `mention_thresh` and has that
            name, or one in its group in DECODER.KINDS. A row is all zeros if there is none.
        """
        extras = regions.extras
        kinds = self.kind_of_name[self.mentioned_as]
        fits = (kinds[extras.object_names] == kinds[others][:, None]) & (others >= 0)[:, None]
        fits &= extras.object_scores > self.mention_thresh
        nearest = nearness(extras.object_layouts).masked_fill(~fits, _NEVER).argmax(dim=1)
        return (F.one_hot(nearest, fits.shape[1]) * fits).float()

    def _mentions(self, texts: Sequence[str]) -> Tensor:
        """Return the index (R,) of the second class name in each text, or -1 if there is none."""
        others = [
            self.names.ids[" ".join(words[found[1]])] if len(found) > 1 else -1
            for words in map(self._words, texts)
            for found in [self.names.mentions(words)]
        ]
        return self.mentioned_as.new_tensor(others)

    def _frame(self, words: list[str]) -> list[str]:
        """Return the words with <name> in place of the subject, and <other> for the second name."""
        subject, mentions, frame = self.names.subject(words), self.names.mentions(words), [*words]
        for other in mentions[1:2]:
            frame[other] = [OTHER]
        frame[subject] = [NAME]
        return frame


class _AnchoredLocator(Locator):
    """Shrinks a box's offsets as its IoU with the detections grows, since those are accurate."""

    def __init__(self, ious: tuple[float, float], **plain: Any) -> None:
        """Scale the offsets from 1 at the first IoU in `ious` down to 0 at the second."""
        super().__init__(**plain)
        self.ious = ious

    def forward(self, regions: RegionCodes, hidden: dict[str, Tensor]) -> Tensor:
        """Predict the offsets of `Locator`, and scale each region's by a factor from 0 to 1.

        Args:
            regions: the R encoded regions, with `extras.overlap` (R, 1).
            hidden: each LSTM's hidden state (R, D) at the caption's last step, by the LSTM's name.

        Returns:
            The scaled offsets (R, 4).
        """
        free, fixed = self.ious
        freedom = ((fixed - regions.extras.overlap) / (fixed - free)).clamp(0, 1)
        return freedom * super().forward(regions, hidden)
