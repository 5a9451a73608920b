"""Keeping the LSTM from saying a colour or an action that it only guesses."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ...modeling.layers import add_table
from ...structures import END
from ..geometry import overlaps, sides
from ..hues import MEASURED
from ..lexicon import COLOURS, Lexicon
from ..regions import Named, Objects
from .common_sense import LINKS


class Restraint(nn.Module):
    """Rules out each colour and verb that is under its threshold, or that the picture belies.

    A caption goes on without such a colour. It ends in the place of such a verb, or of an absurd
    link, since the next best word would only begin the same false link in another way.
    """

    is_colour: Tensor  # (tokens,)
    is_verb: Tensor  # (tokens,)
    begins_link: Tensor  # (tokens,)
    is_colourless: Tensor  # (names,)
    hue_of: Tensor  # (tokens,): each token's index in `MEASURED`, or the length of that
    need_of: Tensor  # (tokens,): each token's line of DECODER.NEEDS, or the number of lines
    meets: Tensor  # (names, lines + 1): whether the name is on that line
    is_role: Tensor  # (names,)

    def __init__(self, options: CfgNode, lexicon: Lexicon) -> None:
        """`options` is the config's MODEL.DENSECAP.DECODER."""
        super().__init__()
        self.options = options
        words, names = lexicon.vocabulary.ids, lexicon.names.ids
        add_table(self, "is_colour", [word in (*COLOURS, "gold", "silver") for word in words])
        verbs = {word for word in words if word.endswith("ing") and word not in names}
        add_table(self, "is_verb", [word in verbs for word in words])
        add_table(self, "begins_link", [word in verbs or word in LINKS for word in words])
        kinds = list(map(lexicon.kind_of, names))
        add_table(self, "is_colourless", [kind in options.WITHOUT_COLOUR for kind in kinds])
        add_table(self, "hue_of", [(*MEASURED, word).index(word) for word in words])
        needs = {word: set(things.split(", ")) for word, things in options.NEEDS}
        add_table(self, "need_of", [(*needs, word).index(word) for word in words])
        lines, named = [*needs.values(), set()], map(set, zip(names, kinds, strict=True))
        add_table(self, "meets", [[bool(own & line) for line in lines] for own in named])
        add_table(self, "is_role", [name in options.ROLES for name in names])

    def ruled_out(self, regions: Named) -> Tensor:
        """Tell which tokens (R, tokens) each region cannot have, however probable they are."""
        is_out = self.is_colourless[regions.names][:, None] * self.is_colour > 0
        is_sport = self.need_of < len(self.options.NEEDS)
        is_out = is_out | (is_sport & (self.is_role[regions.names] > 0)[:, None])
        if regions.hues is not None:
            is_rare = F.pad(regions.hues, (0, 1), value=1)[:, self.hue_of] < self.options.LEAST_HUE
            is_out = is_out | is_rare
        if regions.objects is not None:
            is_out = is_out | (is_sport & self._are_unmet(regions.boxes, regions.objects))
        return is_out

    def forward(self, log_probs: Tensor, ruled_out: Tensor) -> None:
        """Edit the next token's `log_probs` (R, tokens) in place. `ruled_out` has their shape."""
        options = self.options
        least = options.COLOUR_THRESH * self.is_colour + options.VERB_THRESH * self.is_verb
        is_out = (log_probs < least.log()) | ruled_out
        best_link = log_probs.where(is_out & (self.begins_link > 0), -torch.inf).amax(dim=1)
        log_probs += torch.where(is_out, -torch.inf, 0)
        log_probs[:, END] = log_probs[:, END].maximum(best_link)

    def _are_unmet(self, boxes: Tensor, objects: Objects) -> Tensor:
        """Tell which words (R, tokens) have no object that they need within a region's reach."""
        gap = -overlaps(boxes, objects.boxes).amin(dim=2)
        is_near = gap < self.options.REACH * sides(boxes).amax(dim=1, keepdim=True)
        is_there = is_near & (objects.scores > self.options.NEED_THRESH)
        found = (is_there[..., None] * self.meets[objects.names]).sum(dim=1)
        return found[:, self.need_of] == 0
