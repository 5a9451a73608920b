"""The decoder's box regression layer, and the inputs that it can use (JIVC, Figure 5)."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ....errors import choose
from ..base import RegionCodes

# The box layer's inputs for each MODEL.DENSECAP.BOX_FROM: `RegionCodes` fields and LSTM names.
BOX_INPUTS = {
    "region": ("fc7",),  # Baseline
    "shared": ("caption",),  # S-LSTM
    "shared_concat": ("code", "caption"),  # SC-LSTM
    "twin": ("location",),  # T-LSTM
}


class Locator(nn.Module):
    """A linear layer that predicts the offset from a proposal to its region's box."""

    def __init__(self, *, inputs: Sequence[str], fc_dim: int, dim: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.lstms = ("location",) if "location" in inputs else ()
        self.linear = nn.Linear(sum(fc_dim if name == "fc7" else dim for name in inputs), 4)

    def first_inputs(self, regions: RegionCodes) -> dict[str, Tensor]:
        """Return the vector (R, D) that each of `lstms` reads before the start token."""
        return dict.fromkeys(self.lstms, regions.code)

    def forward(self, regions: RegionCodes, hidden: dict[str, Tensor]) -> Tensor:
        """Predict the box offsets of R regions.

        Args:
            regions: the encoded regions.
            hidden: each LSTM's hidden state (R, D) at the caption's last step, by the LSTM's name.

        Returns:
            The offsets (R, 4), as deltas for `Box2BoxTransform`.
        """
        available = {"fc7": regions.fc7, "code": regions.code, **hidden}
        return self.linear(torch.cat([available[name] for name in self.inputs], dim=1))


def build_locator(cfg: CfgNode) -> Locator:
    return Locator(
        inputs=choose("MODEL.DENSECAP.BOX_FROM", cfg.MODEL.DENSECAP.BOX_FROM, BOX_INPUTS),
        fc_dim=cfg.MODEL.ROI_BOX_HEAD.FC_DIM,
        dim=cfg.MODEL.DENSECAP.DIM,
    )
