"""The LSTMs that turn a region's code and context into a caption and a box offset."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from ..structures import END, UNKNOWN, Vocabulary
from .derived import forget_derived
from .entry import Entry, RegionCodes
from .layers import linear
from .locator import Locator
from .lstm import GuidedLSTM, State


class States(NamedTuple):
    """Where the decoder stands in R captions."""

    lstms: dict[str, State]  # By name.
    hint: Tensor

    @property
    def hidden(self) -> dict[str, Tensor]:
        return {name: state.hidden for name, state in self.lstms.items()}

    def select(self, rows: Tensor) -> "States":
        return States({name: s.select(rows) for name, s in self.lstms.items()}, self.hint[rows])


class Forced(NamedTuple):
    """The decoder's response to given captions, which have W tokens in all with their ends."""

    logits: Tensor  # (W, vocabulary): for each token, caption after caption
    targets: Tensor  # (W,)
    offsets: Tensor  # (R, 4)


class Decoder(nn.Module):
    """One to three LSTMs that read the same words.

        step     0          1        2    ...   n + 1
        reads    V or C     start    w_1  ...   w_n
        word                w_1      w_2  ...   end
        box                                     offset

    `forward` runs whole captions, for training. `start` and `step` go word by word, for search.
    """

    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        dim: int,
        entry: Entry,
        locator: Locator,
        emit_unknown: bool,
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        # Checkpointers store tensors only, so the words travel as one.
        self.register_buffer("words", torch.tensor(list(vocabulary.to_bytes()), dtype=torch.uint8))
        self.register_load_state_dict_post_hook(Decoder._after_loading)
        self.embedding = nn.Embedding(len(vocabulary), dim)
        self.lstms = nn.ModuleDict(
            {
                name: GuidedLSTM(dim, guided=name in entry.guided)
                for name in entry.lstms + locator.lstms
            }
        )
        self.entry = entry
        self.classifier = nn.Linear(entry.output_dim, len(vocabulary))
        # Words are listed by frequency, so Zipf's law is a good first guess. Without it the LSTM
        # saturates to supply the frequencies, and is slow to start looking at the region.
        self.classifier.bias.data = -1.2 * torch.arange(1.0, len(vocabulary) + 1).log()
        self.locator = locator
        self.emit_unknown = emit_unknown

    def forward(self, regions: RegionCodes, captions: Sequence[Sequence[int]]) -> Forced:
        """Read one caption for each region, given as tokens without start or end."""
        steps = max(map(len, captions), default=0) + 1
        padded = [[END, *caption] + [END] * (steps - len(caption)) for caption in captions]
        tokens = regions.code.new_tensor(padded, dtype=torch.long).view(-1, steps + 1)
        last = tokens.new_tensor([len(caption) for caption in captions])

        words = self.embedding(tokens[:, :-1])
        lengths = [len(caption) + 2 for caption in captions]
        hidden = {}
        for name, first in self._first_inputs(regions).items():
            inputs = torch.cat([first[:, None], words], dim=1)
            hidden[name] = self.lstms[name](inputs, regions.context, lengths)[:, 1:]
        real = torch.arange(steps, device=last.device) <= last[:, None]
        rows = torch.arange(len(last), device=last.device)
        return Forced(
            logits=self.classifier(self._output(hidden, regions.hint[:, None])[real]),
            targets=tokens[:, 1:][real],
            offsets=self.locator(regions, {name: h[rows, last] for name, h in hidden.items()}),
        )

    def start(self, regions: RegionCodes, names: Iterable[str] | None = None) -> States:
        """The state after step 0 of every LSTM, or of those with these names."""
        first = self._first_inputs(regions)
        lstms = {name: self._lstm(name) for name in names or self.lstms}
        states = {
            name: m.start(regions.context, m.project(first[name])) for name, m in lstms.items()
        }
        return States(states, regions.hint)

    def step(
        self, states: States, tokens: Tensor, among: list[int] | None = None
    ) -> tuple[States, Tensor]:
        """Read one token for each region. Returns the new states and the next token's log-probs.

        `among` limits the next token's choice, and must begin with the end token and <unk>.
        """
        lstms, words = {name: self._lstm(name) for name in states.lstms}, self.embedding.weight
        advanced = {
            name: lstm.step(states.lstms[name], lstm.table(words).index_select(0, tokens))
            for name, lstm in lstms.items()
        }
        states = States(advanced, states.hint)
        weight, bias = self.classifier.weight, self.classifier.bias
        weights = (weight[among], bias[among]) if among else (weight, bias)
        logits = linear(self._output(states.hidden, states.hint), *weights)
        if not self.emit_unknown:
            logits[:, self.vocabulary.ids[UNKNOWN]] = -torch.inf
        logits = logits.float()
        return states, torch.log_softmax(logits, dim=1, out=logits)

    def train(self, mode: bool = True) -> "Decoder":
        forget_derived()
        return super().train(mode)

    def _output(self, hidden: dict[str, Tensor], hint: Tensor) -> Tensor:
        """What the word classifier sees."""
        if hint.shape[-1]:
            hidden = hidden | {"caption": hidden["caption"] + hint}
        return self.entry(hidden)

    def _lstm(self, name: str) -> GuidedLSTM:
        return cast(GuidedLSTM, self.lstms[name])

    def _first_inputs(self, regions: RegionCodes) -> dict[str, Tensor]:
        return self.entry.first_inputs(regions) | self.locator.first_inputs(regions)

    def _after_loading(self, _: object) -> None:
        forget_derived()
        self.vocabulary = vocabulary_from(self.get_buffer("words"))


def vocabulary_from(words: Tensor) -> Vocabulary:
    return Vocabulary.from_bytes(bytes(words.tolist()))
