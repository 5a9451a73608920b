"""The decoder's LSTMs and word classifier, which work on token ids (COCG, Figures 4b and 4c)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ....structures import END, UNKNOWN, Vocabulary
from ...fast_cpu.kernels import linear
from ..base import CaptionDecoder, RegionCodes
from .cell import GuidedLSTM, State
from .entry import build_entry
from .locator import build_locator
from .steering import Steering


class States(NamedTuple):
    """The LSTMs' states partway through R captions."""

    lstms: dict[str, State]  # The keys are "caption", "location" and "context", where present.
    steering: Steering

    @property
    def hidden(self) -> dict[str, Tensor]:
        return {name: state.hidden for name, state in self.lstms.items()}

    def select(self, rows: Tensor) -> "States":
        lstms = {name: state.select(rows) for name, state in self.lstms.items()}
        return States(lstms, self.steering.select(rows))


class Forced(NamedTuple):
    """The result of teacher forcing on R captions, with W tokens in all, end tokens included."""

    logits: Tensor  # (W, vocabulary): concatenated over the captions
    targets: Tensor  # (W,)
    offsets: Tensor  # (R, 4)

    def loss(self) -> Tensor:
        """Return the mean cross-entropy of a token."""
        total = F.cross_entropy(self.logits, self.targets, reduction="sum")
        return total / max(len(self.targets), 1)


class LSTMNetwork(CaptionDecoder):
    """One to three LSTMs that read the same words: "caption", "location" and "context".

        step     0          1        2    ...   n + 1
        reads    V or C     start    w_1  ...   w_n
        word                w_1      w_2  ...   end
        box                                     offset

    `forward` runs whole captions, for training. `start` and `step` decode word by word.
    """

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary | dict) -> None:
        if isinstance(vocabulary, Vocabulary):
            vocabulary = vocabulary.to_dict()
        super().__init__(cfg, vocabulary)
        self.use_vocabulary(vocabulary)
        dim, tokens = cfg.MODEL.DENSECAP.DIM, len(self.vocabulary)
        entry, locator = build_entry(cfg), build_locator(cfg)
        self.embedding = nn.Embedding(tokens, dim)
        self.lstms = nn.ModuleDict(
            {
                name: GuidedLSTM(dim, guided=name in entry.guided)
                for name in entry.lstms + locator.lstms
            }
        )
        self.forget_bias = cfg.MODEL.DENSECAP.FORGET_BIAS
        self.open_forget_gates()
        self.entry = entry
        self.classifier = nn.Linear(entry.output_dim, tokens)
        # Words are listed by frequency, so Zipf's law is a good first guess. Without it the LSTM
        # saturates to supply the frequencies, and is slow to start looking at the region.
        self.classifier.bias.data = -1.2 * torch.arange(1.0, tokens + 1).log()
        self.locator = locator
        self.emit_unknown = cfg.MODEL.DENSECAP.EMIT_UNKNOWN

    def open_forget_gates(self) -> None:
        """Add FORGET_BIAS to every LSTM's forget gates. Call it once after each initialisation."""
        for name in self.lstms:
            self._lstm(name).open_forget_gates(self.forget_bias)

    def use_vocabulary(self, vocabulary: dict) -> None:
        self.vocabulary = Vocabulary(vocabulary["words"], vocabulary["tokenizer"])

    def forward(
        self,
        regions: RegionCodes,
        captions: Sequence[Sequence[int]],
        steering: Steering | None = None,
    ) -> Forced:
        """Read a given caption for each region, as in teacher forcing.

        Args:
            regions: the vectors of R regions.
            captions: each one's tokens, without the start and end tokens.
            steering: adjusts the classifier's input. The default adds `regions.hint`.

        Returns:
            The logits (W, vocabulary) and targets (W,) of all W predicted tokens, and the box
            offsets (R, 4) after each caption's last word.
        """
        steps = max(map(len, captions), default=0) + 1
        padded = [[END, *caption] + [END] * (steps - len(caption)) for caption in captions]
        tokens = regions.code.new_tensor(padded, dtype=torch.long).view(-1, steps + 1)
        last = tokens.new_tensor([len(caption) for caption in captions])
        lengths = [len(caption) + 2 for caption in captions]

        words = self.embedding(tokens[:, :-1])
        hidden = {}
        for name, first in self._first_inputs(regions).items():
            inputs = torch.cat([first[:, None], words], dim=1)
            states = self.lstms[name](inputs, guidance=regions.context, lengths=lengths)
            hidden[name] = states[:, 1:]  # Step 0 gives no word.

        real = torch.arange(steps, device=last.device) <= last[:, None]
        steering = (steering or Steering(regions.hint)).select(real.nonzero()[:, 0])
        at_each_word = {name: states[real] for name, states in hidden.items()}
        logits = self.classifier(self._read_out(at_each_word, steering))
        rows = torch.arange(len(last), device=last.device)
        after_last_word = {name: states[rows, last] for name, states in hidden.items()}
        return Forced(logits, tokens[:, 1:][real], self.locator(regions, after_last_word))

    def start(
        self,
        regions: RegionCodes,
        names: Iterable[str] | None = None,
        steering: Steering | None = None,
    ) -> States:
        """Run step 0, in which each LSTM reads the region's code or context vector.

        Args:
            regions: the R encoded regions.
            names: the LSTMs to run, such as ["caption"]. The default is all.
            steering: influences the choice of each word. The default adds `regions.hint`.

        Returns:
            The states to pass to `step`, with the start token.
        """
        first, states = self._first_inputs(regions), {}
        for name in names or self.lstms:
            lstm = self._lstm(name)
            states[name] = lstm.start(guidance=regions.context, projected=lstm.project(first[name]))
        return States(states, steering or Steering(regions.hint))

    def step(
        self, states: States, tokens: Tensor, among: list[int] | None = None
    ) -> tuple[States, Tensor]:
        """Feed one token to each region's LSTMs, and predict the next token.

        Args:
            states: the result of `start` or of the previous step.
            tokens: (R,), the previous token of each caption.
            among: if given, the softmax covers only these token ids. The list must begin with the
                end token and <unk>.

        Returns:
            The new states, and the next token's log-probabilities: (R, vocabulary), or (R,
            len(among)).
        """
        advanced = {}
        for name, state in states.lstms.items():
            lstm = self._lstm(name)
            advanced[name] = lstm.step(state, lstm.project(self.embedding(tokens)))
        states = States(advanced, states.steering)
        weight, bias = self.classifier.weight, self.classifier.bias
        weights = (weight[among], bias[among]) if among else (weight, bias)
        logits = linear(self._read_out(states.hidden, states.steering), *weights)
        if not self.emit_unknown:
            logits[:, self.vocabulary.ids[UNKNOWN]] = -torch.inf
        logits = logits.float()
        log_probs = torch.log_softmax(logits, dim=1, out=logits)
        return States(advanced, states.steering.restrict(tokens, log_probs)), log_probs

    def _read_out(self, hidden: dict[str, Tensor], steering: Steering) -> Tensor:
        """Turn the LSTMs' hidden states (R, D), by name, into the word classifier's input."""
        return self.entry(hidden | {"caption": steering.adjust_state(hidden["caption"])})

    def _lstm(self, name: str) -> GuidedLSTM:
        return cast(GuidedLSTM, self.lstms[name])

    def _first_inputs(self, regions: RegionCodes) -> dict[str, Tensor]:
        return self.entry.first_inputs(regions) | self.locator.first_inputs(regions)
