"""The ways in which a region's context vector C enters the decoder, next to its code V."""

from collections.abc import Callable

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ....errors import choose
from ..base import RegionCodes


def concat(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([a, b], dim=-1)


Operator = Callable[[Tensor, Tensor], Tensor]
OPERATORS: dict[str, Operator] = {"concat": concat, "sum": torch.add, "product": torch.mul}


class Entry(nn.Module):
    """Defines the LSTMs' first inputs and combines their outputs. This base class ignores C."""

    lstms: tuple[str, ...] = ("caption",)  # The names of the LSTMs that predict the words.
    guided: tuple[str, ...] = ()  # The LSTMs that receive C at every step. May include "location".

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.output_dim = dim

    def first_inputs(self, regions: RegionCodes) -> dict[str, Tensor]:
        """Return the vector (R, D) that each of `lstms` reads before the start token."""
        return {"caption": regions.code}

    def forward(self, hidden: dict[str, Tensor]) -> Tensor:
        """Combine the LSTMs' hidden states into the word classifier's input.

        Args:
            hidden: each LSTM's hidden states (..., D), by the LSTM's name.

        Returns:
            The classifier's input (..., output_dim). Here it is the caption LSTM's state.
        """
        return hidden["caption"]


class EarlyFusion(Entry):
    """The caption LSTM starts from V and C combined (JIVC, Figure 6a)."""

    def __init__(self, dim: int, operator: Operator) -> None:
        super().__init__(dim)
        self.operator = operator
        self.reduce = nn.Linear(2 * dim, dim) if operator is concat else nn.Identity()

    def first_inputs(self, regions: RegionCodes) -> dict[str, Tensor]:
        return {"caption": self.reduce(self.operator(regions.code, regions.context))}


class LateFusion(Entry):
    """A second LSTM starts from C, and the states are combined (JIVC, Figure 6b; COCG, 4b)."""

    lstms = ("caption", "context")

    def __init__(self, dim: int, operator: Operator) -> None:
        super().__init__(2 * dim if operator is concat else dim)
        self.operator = operator

    def first_inputs(self, regions: RegionCodes) -> dict[str, Tensor]:
        return {"caption": regions.code, "context": regions.context}

    def forward(self, hidden: dict[str, Tensor]) -> Tensor:
        """Combine the states of the caption and context LSTMs with the operator.

        Args:
            hidden: each LSTM's hidden states (..., D), by the LSTM's name.

        Returns:
            The word classifier's input: (..., 2D) for concatenation, and otherwise (..., D).
        """
        return self.operator(hidden["caption"], hidden["context"])


class Guidance(Entry):
    """C guides the caption and location LSTMs at every step (COCG, Figure 4c)."""

    def __init__(self, dim: int, guide_location: bool) -> None:
        super().__init__(dim)
        self.guided = ("caption", "location") if guide_location else ("caption",)


def build_entry(cfg: CfgNode) -> Entry:
    dim, options = cfg.MODEL.DENSECAP.DIM, cfg.MODEL.DENSECAP.CONTEXT
    entries: dict[str, tuple] = {
        "": (Entry,),
        "guidance": (Guidance, options.GUIDE_LOCATION),
        **{f"early_{name}": (EarlyFusion, operator) for name, operator in OPERATORS.items()},
        **{f"late_{name}": (LateFusion, operator) for name, operator in OPERATORS.items()},
    }
    entry, *arguments = choose("MODEL.DENSECAP.CONTEXT.ENTRY", options.ENTRY, entries)
    return entry(dim, *arguments)
