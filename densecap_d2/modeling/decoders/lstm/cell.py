"""The guided LSTM (COCG, equations 1 to 5)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ...fast_cpu.kernels import linear


class State(NamedTuple):
    hidden: Tensor  # (R, D): m_t
    cell: Tensor  # (R, D): c_t
    input_gate: Tensor  # (R, D): i_t
    fixed: Tensor  # (R, 4D): the guidance and bias terms of the gates, equal at every step

    def select(self, rows: Tensor) -> "State":
        return State(*(values.index_select(0, rows) for values in self))


class GuidedLSTM(nn.Module):
    """An LSTM whose gates also see a guidance vector g, fixed over all steps.

    That equals a plain LSTM reading [x_t, g], so `forward` runs whole sequences through PyTorch's
    fused kernel. `start`, `project` and `step` use the same weights one step at a time, and
    multiply g only once. Without `guided` it is a plain LSTM, and ignores g.
    """

    def __init__(self, dim: int, *, guided: bool) -> None:
        super().__init__()
        self.dim = dim
        self.guided = guided
        self.lstm = nn.LSTM(2 * dim if guided else dim, dim, batch_first=True)
        # PyTorch has two biases. If both trained, their sum would move at twice the rate.
        nn.init.zeros_(self._weight("bias_hh").requires_grad_(False))

    def open_forget_gates(self, bias: float = 2) -> None:
        """Add to the forget gates' bias in place. With 2, new gates start near 0.9 and not 0.5."""
        self._weight("bias_ih").data[self.dim : 2 * self.dim] += bias

    def forward(self, inputs: Tensor, guidance: Tensor, lengths: Sequence[int]) -> Tensor:
        """Run whole sequences.

        Args:
            inputs: (R, T, D), padded.
            guidance: (R, D), the vector g of each sequence.
            lengths: each sequence's length without padding.

        Returns:
            The hidden states (R, T, D), which are zero for padding.
        """
        if not lengths:
            return inputs
        if self.guided:
            inputs = torch.cat([inputs, guidance[:, None].expand_as(inputs)], dim=2)
        packed = pack_padded_sequence(inputs, list(lengths), batch_first=True, enforce_sorted=False)
        # Autocast may run cuDNN's LSTM in float16, in which small gradients vanish.
        with torch.autocast(inputs.device.type, enabled=False):
            hidden, _ = self.lstm(packed.to(self._weight("weight_ih").dtype))
        return pad_packed_sequence(hidden, batch_first=True)[0]

    def start(self, guidance: Tensor, projected: Tensor) -> State:
        """Run the first step, from a zero state.

        Args:
            guidance: (R, D), the vector g of each sequence.
            projected: (R, 4D), the result of `project` on the first input.

        Returns:
            The state after that input.
        """
        fixed = (self._weight("bias_ih") + self._weight("bias_hh")).expand(guidance.shape[0], -1)
        if self.guided:
            fixed = fixed + linear(guidance, self._weight("weight_ih")[:, self.dim :])
        return _advance(projected + fixed, 0.0, fixed)

    def step(self, state: State, projected: Tensor) -> State:
        """Return the state after one more input. `projected` (R, 4D) is `project` of that input."""
        gates = (projected + state.fixed).add_(linear(state.hidden, self._weight("weight_hh")))
        return _advance(gates, state.cell, state.fixed)

    def project(self, inputs: Tensor) -> Tensor:
        """Multiply inputs (..., D) by the input weights of the four gates, giving (..., 4D)."""
        return linear(inputs, self._weight("weight_ih")[:, : self.dim])

    def _weight(self, name: str) -> Tensor:
        return getattr(self.lstm, f"{name}_l0")


def _advance(gates: Tensor, cell: Tensor | float, fixed: Tensor) -> State:
    input_gate, forget_gate, update, output_gate = gates.chunk(4, dim=1)
    input_gate = input_gate.sigmoid()
    cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate, update.tanh())
    return State(output_gate.sigmoid() * cell.tanh(), cell, input_gate, fixed)
