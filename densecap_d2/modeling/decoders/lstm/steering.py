"""A hook with which a caller can influence the words that the LSTM decoder chooses."""

from dataclasses import dataclass, replace
from typing import TypeVar

from torch import Tensor

Self = TypeVar("Self", bound="Steering")


@dataclass(frozen=True)
class Steering:
    """Adjusts the word classifier's input and output for R captions. The papers use neither.

    This class only adds each region's hint, if it has one, to the caption LSTM's state. Every
    tensor in a subclass must have a row for each caption.
    """

    hint: Tensor | None  # (R, D)

    def select(self: Self, rows: Tensor) -> Self:
        """Return the steering of the captions with these indices."""
        tensors = {name: v[rows] for name, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **tensors)

    def adjust_state(self, hidden: Tensor) -> Tensor:
        """Return what the word classifier reads in place of the caption LSTM's state (R, D)."""
        return hidden if self.hint is None else hidden + self.hint

    def restrict(self: Self, previous: Tensor, log_probs: Tensor) -> Self:
        """Edit the next token's `log_probs` (R, tokens) in place, and return the next steering.

        `previous` (R,) is the token that each caption has just read.
        """
        return self
