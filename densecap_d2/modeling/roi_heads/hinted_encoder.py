"""A region encoder that pools additional feature maps, such as the colour map."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn

from ...errors import choose
from ..extras import Extras
from .encoder import Features, RegionEncoder, check_features


class HintedEncoder(RegionEncoder):
    """Pools the maps in MODEL.DENSECAP.EXTRA_FEATURES, as further inputs to fc6 and fc8.

    The maps in HINT_FEATURES are also projected and summed into `extras.hint` (R, D). The decoder
    adds that vector to the caption LSTM's output, so these features affect each word directly.
    """

    @configurable
    def __init__(
        self, *, poolers: dict[str, ROIPooler], hint_dims: dict[str, int], **plain: Any
    ) -> None:
        """
        Args:
            poolers: an ROI pooler for each additional feature map, by the map's name.
            hint_dims: the flattened size of the pooled features, for each map in HINT_FEATURES.
            plain: the arguments of `RegionEncoder`.
        """
        super().__init__(**plain)
        self.extra_poolers = nn.ModuleDict(poolers)
        self.hints = nn.ModuleDict(
            {name: nn.Linear(n, plain["dim"], bias=False) for name, n in hint_dims.items()}
        )
        for weight in self.hints.parameters():
            nn.init.zeros_(weight)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        options, plain = cfg.MODEL.DENSECAP, super().from_config(cfg, input_shape)
        grids = dict(options.EXTRA_FEATURES)
        check_features("MODEL.DENSECAP.EXTRA_FEATURES", list(grids), input_shape)
        dims = {name: input_shape[name].channels * n**2 for name, n in grids.items()}
        return plain | {
            "fc6_inputs": plain["fc6_inputs"] + sum(dims.values()),
            "fc8_inputs": plain["fc8_inputs"] + sum(dims.values()),
            "poolers": {
                name: ROIPooler(n, [1 / input_shape[name].stride], 3, "ROIAlignV2")
                for name, n in grids.items()
            },
            "hint_dims": {
                name: choose("MODEL.DENSECAP.HINT_FEATURES", name, dims)
                for name in options.HINT_FEATURES
            },
        }

    def encode(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor, Extras]:
        more = {
            name: pooler([features[name].float()], boxes).flatten(1)
            for name, pooler in self.extra_poolers.items()
        }
        fc7 = self.to_fc7(torch.cat([self.pool(features, boxes), *more.values()], dim=1))
        # Scaled down, since each AdamW step would otherwise change every word's logit too much.
        hints = [layer(more[name]) / 4 for name, layer in self.hints.items()]
        extras = Extras(hint=torch.stack(hints).sum(dim=0)) if hints else Extras()
        return fc7, self.fc8(torch.cat([fc7, *more.values()], dim=1)), extras
