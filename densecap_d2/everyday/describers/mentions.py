"""Two ways to decide which other thing a caption may mention, as in "a cup on the table"."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ...modeling.layers import add_table
from ..lexicon import OTHER, Lexicon
from ..regions import Named, Objects
from .common_sense import CommonSense
from .relations import LAYOUT, MentionChooser, layout, nearness
from .templates import Templates

# Maps the indices of names (...) to their embeddings (..., C), as unit vectors.
EmbedNames = Callable[[Tensor], Tensor]

_NEVER = -1e4  # The logit of a choice that is ruled out.
# For these two-word names, a name's penalty applies to the first word.
_BY_FIRST_WORD = {
    n.split()[0]: n for n in ("living room", "parking lot", "teddy bear", "tennis court")
}


class Mention(NamedTuple):
    """What each of R captions may mention."""

    costs: Tensor  # (R, tokens): subtracted from each token's log-probability
    ruled_out: Tensor  # (R, tokens): true for each word that would make an absurd link
    certainty: Tensor | float = 1.0  # (R,): a factor for the caption's confidence
    vector: Tensor | float = 0.0  # (R, D): added to the LSTMs' inputs
    names: Tensor | None = None  # (R,): the name that fills <other>, or -1 for no mention
    hint: Tensor | None = None  # (R, D): the mentioned object's hint


class FreeMentions(nn.Module):
    """Lets the LSTM mention anything in its own words, at a penalty for what SigLIP doubts."""

    slots: tuple[str, ...] = ()  # The tokens that it needs in the vocabulary.
    gate = None

    name_of_token: Tensor  # (tokens,): each token's name, or len(names) if it is no name

    def __init__(self, cfg: CfgNode, lexicon: Lexicon, embed_names: EmbedNames, width: int) -> None:
        super().__init__()
        ids, words = lexicon.names.ids, lexicon.vocabulary.ids
        add_table(
            self, "name_of_token", [ids.get(_BY_FIRST_WORD.get(w, w), len(ids)) for w in words]
        )

    def choose(self, regions: Named) -> Mention:
        """Decide what the captions of these regions may mention."""
        assert regions.doubts is not None
        costs = F.pad(regions.doubts, (0, 1))[:, self.name_of_token]
        return Mention(costs, torch.zeros_like(costs, dtype=torch.bool))

    def teach(
        self, regions: Named, texts: Sequence[str], templates: Templates
    ) -> tuple[Mention, list[list[int]], dict[str, Tensor]]:
        """Return an empty `Mention`, the templates of the regions' true phrases, and no losses."""
        empty = regions.code[:, :0]
        return Mention(empty, empty.bool()), list(map(templates.encode, texts)), {}


class ObjectMentions(nn.Module):
    """Lets a caption mention one detected object that scores above MENTION_THRESH, or none.

    The object's name fills the template's slot <other>. The LSTMs receive that name and the
    object's position relative to the region, and write the words that link the two.
    """

    slots = (OTHER,)

    # (names,): the name by which each is mentioned, such as "table" for "dining table".
    mentioned_as: Tensor
    kind_mentioned: Tensor  # (names,): the kind of that name

    def __init__(self, cfg: CfgNode, lexicon: Lexicon, embed_names: EmbedNames, width: int) -> None:
        """`width` is C, the size of a name's embedding."""
        super().__init__()
        options, ids = cfg.MODEL.DENSECAP, lexicon.names.ids
        self.vocabulary, self.embed_names = lexicon.vocabulary, embed_names
        self.threshold, self.bonus = options.DECODER.MENTION_THRESH, options.DECODER.MENTION_BONUS
        self.sentences, self.learning = options.NAMING.SENTENCES, options.NAMING.TRAINING
        self.chooser = MentionChooser(width)
        self.input = nn.Linear(width + LAYOUT, options.DIM, bias=False)
        self.hint_gate = nn.Linear(options.DIM, 2)
        short_names = dict(options.DECODER.SHORT_NAMES)
        short = [ids.get(short_names.get(name, name), i) for name, i in ids.items()]
        add_table(self, "mentioned_as", short)
        add_table(self, "kind_mentioned", [lexicon.kind_ids[name] for name in short])
        self.sense = CommonSense(options.DECODER, lexicon)

    def choose(self, regions: Named) -> Mention:
        """Choose the object, if any, that each caption may mention.

        Choosing one multiplies the caption's confidence by the square root of the object's score.
        """
        objects = _objects_of(regions)
        is_absurd = F.pad(self.sense.absurd_mentions(regions.names, objects.names), (1, 0))
        logits = self._logits(regions).masked_fill(is_absurd, _NEVER)
        choice = torch.cat([logits[:, :1] - self.bonus, logits[:, 1:]], dim=1).argmax(dim=1)
        chosen = F.one_hot(choice, logits.shape[1])[:, 1:]  # All zeros for no mention.
        names = self.mentioned_as[(chosen * objects.names).sum(dim=1)].where(choice > 0, -1)
        ruled_out = self.sense.absurd_links(regions.names, names)
        costs = torch.zeros_like(ruled_out, dtype=torch.float)
        costs[:, self.vocabulary.ids[OTHER]] = torch.where(choice > 0, 0, torch.inf)
        score = (chosen * objects.scores).sum(dim=1).where(choice > 0, 1)
        mention = self._mention(regions, names, chosen.float())
        return mention._replace(costs=costs, ruled_out=ruled_out, certainty=score.sqrt())

    def teach(
        self, regions: Named, texts: Sequence[str], templates: Templates
    ) -> tuple[Mention, list[list[int]], dict[str, Tensor]]:
        """Return what the regions' true phrases mention, their templates, and "loss_mention".

        The right choice is the nearest object of the kind of a phrase's second name, or else no
        mention. With NAMING.SENTENCES, a second name that no object has stays a word of the
        template, since <other> could never say it.
        """
        names = self.mentioned_as.new_tensor(list(map(templates.second_name, texts)))
        chosen = self._nearest_with(names, regions)
        if self.sentences:
            names = names.where(chosen.any(dim=1), -1)
        captions = list(map(templates.encode, texts, (names >= 0).tolist()))
        choice = F.pad(chosen, (1, 0), value=0.5).argmax(dim=1)
        loss = F.cross_entropy(self._logits(regions), choice, reduction="sum") / max(len(choice), 1)
        losses = {"loss_mention": self.learning.MENTION_LOSS_WEIGHT * loss}
        return self._mention(regions, names, chosen), captions, losses

    def gate(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights (R, 1) of the region's hint and of the mentioned object's.

        They depend on the LSTM's state (R, D), so in "a cup on a red table" the word "red" can come
        from the table's hint.
        """
        own, other = self.hint_gate(hidden).split(1, dim=1)
        return (own + 2).sigmoid(), (other - 2).sigmoid()

    def _mention(self, regions: Named, names: Tensor, chosen: Tensor) -> Mention:
        """Describe the mentioned objects for the LSTMs.

        Args:
            names: (R,), the index of the mentioned name, or -1 for no mention.
            chosen: (R, K), one-hot over the objects. For a row of zeros, the LSTMs still receive
                the name, but the position and the hint are zero.
        """
        objects = _objects_of(regions)
        name = self.embed_names(names) * (names >= 0)[:, None]
        where = (chosen[..., None] * layout(regions.boxes, objects.boxes)).sum(dim=1)
        vector = self.input(torch.cat([name * name.shape[1] ** 0.5 / 2, 3 * where], dim=1))
        hint = (chosen[..., None] * objects.hints).sum(dim=1)
        empty = hint[:, :0]
        return Mention(empty, empty.bool(), vector=vector, names=names, hint=hint)

    def _logits(self, regions: Named) -> Tensor:
        """Return logits (R, 1 + K) for no mention and each object, with weak objects masked out."""
        objects = _objects_of(regions)
        subjects, others = self.embed_names(regions.names), self.embed_names(objects.names)
        layouts = layout(regions.boxes, objects.boxes)
        logits = self.chooser(subjects, others, layouts, objects.scores)
        return logits.masked_fill(F.pad(objects.scores <= self.threshold, (1, 0)), _NEVER)

    def _nearest_with(self, names: Tensor, regions: Named) -> Tensor:
        """Find each region's nearest object that scores high enough and is of its name's kind.

        Returns:
            (R, K), one-hot over the objects. A row is all zeros if there is none or its name is -1.
        """
        objects, kinds = _objects_of(regions), self.kind_mentioned
        fits = (kinds[objects.names] == kinds[names][:, None]) & (names >= 0)[:, None]
        fits &= objects.scores > self.threshold
        near = nearness(layout(regions.boxes, objects.boxes)).masked_fill(~fits, _NEVER)
        return (F.one_hot(near.argmax(dim=1), fits.shape[1]) * fits).float()


def _objects_of(regions: Named) -> Objects:
    assert regions.objects is not None
    return regions.objects
