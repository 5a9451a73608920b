"""The rules that keep the LSTM's templates well formed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...modeling.decoders.lstm.steering import Steering
from ...structures import END, Vocabulary
from ..lexicon import NAME

_REPEATABLE = ("a", "an", "the")
_NEVER_LAST = (*_REPEATABLE, "and", "are", "has", "is", "its", "of", "with")  # In a sentence.


@dataclass(frozen=True)
class Grammar(Steering):
    """Steers the LSTM so that only articles occur twice, and no template ends before <name>."""

    costs: Tensor  # (R, tokens): subtracted from each token's log-probability
    vocabulary: Vocabulary
    sentences: bool  # If set, a template cannot end on a word such as "and" either.
    # This takes the log-probabilities and `ruled_out`, and removes guesses from the former.
    restraint: Callable[[Tensor, Tensor], None]
    ruled_out: Tensor  # (R, tokens): true for each token that the caption cannot have
    # If given, this maps the LSTM's state to two weights (R, 1), for `hint` and `other_hint`.
    gate: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
    other_hint: Tensor | None = None  # (R, D): the hint of the object that the caption mentions

    def adjust_state(self, hidden: Tensor) -> Tensor:
        if self.gate is None or self.hint is None or self.other_hint is None:
            return super().adjust_state(hidden)
        own, other = self.gate(hidden)
        return hidden + (own * self.hint + other * self.other_hint)

    def restrict(self, previous: Tensor, log_probs: Tensor) -> "Grammar":
        self.restraint(log_probs, self.ruled_out)
        ids = self.vocabulary.ids
        costs = self.costs.scatter(1, previous[:, None], torch.inf)
        may_end = costs[:, ids[NAME]].isinf()
        if self.sentences:
            never_last = previous.new_tensor([ids[word] for word in _NEVER_LAST if word in ids])
            may_end = may_end & (previous[:, None] != never_last).all(dim=1)
        costs[:, END] = torch.where(may_end, 0, torch.inf)
        log_probs -= costs
        costs[:, [ids[word] for word in _REPEATABLE if word in ids]] = 0
        return replace(self, costs=costs)
