"""The LSTM decoder of a model whose encoder gives hints."""

from torch import Tensor

from ...extras import Extras
from .decoder import LSTMDecoder


class HintedDecoder(LSTMDecoder):
    """Adds the region's hint to the caption LSTM's state, on its way to the word classifier."""

    def read_out(self, hidden: dict[str, Tensor], extras: Extras) -> Tensor:
        hint = extras.hint if extras.has("hint") else 0
        return self.entry(hidden | {"caption": hidden["caption"] + hint})
