"""The LSTM decoder for models that set MODEL.DENSECAP.HINT_FEATURES."""

from torch import Tensor

from ...extras import Extras
from .decoder import LSTMDecoder


class HintedDecoder(LSTMDecoder):
    """Adds `extras.hint` to the caption LSTM's output, before the word classifier.

    The hint is a vector (R, D) of region features, such as colours, from `HintedEncoder`.
    """

    def read_out(self, hidden: dict[str, Tensor], extras: Extras) -> Tensor:
        hint = extras.hint if extras.has("hint") else 0
        return self.entry(hidden | {"caption": hidden["caption"] + hint})
