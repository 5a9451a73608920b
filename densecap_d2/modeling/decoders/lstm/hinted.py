"""The LSTM decoder of a model whose encoder gives hints."""

from torch import Tensor

from .decoder import LSTMDecoder


class HintedDecoder(LSTMDecoder):
    """Adds the region's hint to the caption LSTM's state, on its way to the word classifier."""

    def read_out(self, hidden: dict[str, Tensor], extras: dict[str, Tensor]) -> Tensor:
        return self.entry(hidden | {"caption": hidden["caption"] + extras.get("hint", 0)})
