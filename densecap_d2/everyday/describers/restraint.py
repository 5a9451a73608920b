"""Keeping the LSTM from saying a colour or an action that it only guesses."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...modeling.layers import add_table
from ...structures import END
from ..lexicon import COLOURS, Lexicon


class Restraint(nn.Module):
    """Rules out each colour and verb that is under its threshold, even if it is the best word.

    A caption goes on without such a colour. It ends in the place of such a verb, since the next
    best word would begin a link that was meant to follow the verb.
    """

    is_colour: Tensor  # (tokens,)
    is_verb: Tensor  # (tokens,)
    is_colourless: Tensor  # (names,)

    def __init__(self, options: CfgNode, lexicon: Lexicon) -> None:
        """`options` is the config's MODEL.DENSECAP.DECODER."""
        super().__init__()
        self.least_colour, self.least_verb = options.COLOUR_THRESH, options.VERB_THRESH
        words, names = lexicon.vocabulary.ids, lexicon.names.ids
        add_table(self, "is_colour", [word in (*COLOURS, "gold", "silver") for word in words])
        add_table(self, "is_verb", [word.endswith("ing") and word not in names for word in words])
        kinds = map(lexicon.kind_of, names)
        add_table(self, "is_colourless", [kind in options.WITHOUT_COLOUR for kind in kinds])

    def costs(self, names: Tensor) -> Tensor:
        """Return costs (R, tokens) that rule out all colours for those names (R,) that get none."""
        return torch.where(self.is_colourless[names][:, None] * self.is_colour > 0, torch.inf, 0)

    def forward(self, log_probs: Tensor) -> None:
        """Edit the next token's `log_probs` (R, tokens) in place."""
        least = self.least_colour * self.is_colour + self.least_verb * self.is_verb
        is_guess = log_probs < least.log()
        best_verb = log_probs.where(is_guess & (self.is_verb > 0), -torch.inf).amax(dim=1)
        log_probs += torch.where(is_guess, -torch.inf, 0)
        log_probs[:, END] = log_probs[:, END].maximum(best_verb)
