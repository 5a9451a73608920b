"""A plain PyTorch implementation of SigLIP-base, the trunk of the `cocg` and `general` models.

Other vision transformers run through `transformers`. Importing that library would add seconds to
the time to the first caption. In bfloat16 it also rounds the residual stream, which stays in
float32 here.
"""

from functools import cache
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from ...checkpoint.hub import hub_file
from ...errors import DenseCapError
from ...modeling.fast_cpu.kernels import linear
from ...modeling.lazy import LOADING
from ...modeling.precision import frozen_dtype
from ...structures import Pixels
from .hub_vit import STRIDE, HubViT

NAME = "google/siglip-base-patch16-224"
WIDTH, HEADS, LAYERS, GRID, EPSILON = 768, 12, 12, 14, 1e-6

Weights = dict[str, Tensor]


class BaseSiglip(HubViT):
    """Computes the same features as `HubViT` does for SigLIP-base, without `transformers`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, width=WIDTH, pixels=Pixels.from_unit_rgb([0.5] * 3, [0.5] * 3))
        if max(self.layers) > LAYERS:
            raise DenseCapError(f"{NAME} has {LAYERS} layers. Set MODEL.VIT.LAYERS to fit.")

    def frozen_state(self) -> Weights:
        return _stored(self.revision)

    def _encode(self, images: Tensor) -> dict[str, Tensor]:
        dtype = frozen_dtype(images.device, self.bfloat16)
        with LOADING:
            weights = _ready(self.revision, images.device, dtype)
        with torch.autocast(images.device.type, enabled=False):
            patches = F.conv2d(images, *_of(weights, "embeddings.patch_embedding"), stride=STRIDE)
            table = weights["embeddings.position_embedding.weight"].T.unflatten(1, (GRID, GRID))
            positions = F.interpolate(table[None], patches.shape[2:], mode="bicubic")
        states = [(patches + positions).flatten(2).transpose(1, 2).contiguous()]
        wanted = [number % (LAYERS + 1) for number in self.layers]  # -1 is the last.
        for number in range(max(wanted)):
            states.append(_layer(weights, f"encoder.layers.{number}", states[-1]))
        read = [_normalised(weights, "post_layernorm", states[number]) for number in wanted]
        return {self.feature: torch.cat(read, dim=2).unflatten(1, patches.shape[2:]).movedim(3, 1)}


def pooling_head(revision: str) -> nn.Module:
    """Load SigLIP's attention-pooling head, with its parts named as in `transformers`."""
    with torch.device("meta"):
        head = nn.Module()
        head.probe = nn.Parameter(torch.empty(1, 1, WIDTH))
        head.attention = nn.MultiheadAttention(WIDTH, HEADS)
        head.layernorm = nn.LayerNorm(WIDTH, EPSILON)
        mlp = head.mlp = nn.Sequential()
        mlp.fc1 = nn.Linear(WIDTH, 4 * WIDTH)
        mlp.activation = nn.GELU("tanh")
        mlp.fc2 = nn.Linear(4 * WIDTH, WIDTH)
    head.load_state_dict(_under(_stored(revision), "head."), assign=True)
    return head.requires_grad_(False)


def _layer(weights: Weights, layer: str, states: Tensor) -> Tensor:
    """Run one transformer layer on the patches' states (N, P, C)."""

    def project(name: str, inputs: Tensor) -> Tensor:
        weight, bias = _of(weights, f"{layer}.{name}")
        return linear(inputs.to(weight.dtype), weight, bias)

    inputs = _normalised(weights, f"{layer}.layer_norm1", states)
    query, key, value = (
        project(f"self_attn.{part}_proj", inputs).unflatten(2, (HEADS, -1)).transpose(1, 2).float()
        for part in "qkv"
    )
    attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
    states = states + project("self_attn.out_proj", attended)
    hidden = project("mlp.fc1", _normalised(weights, f"{layer}.layer_norm2", states))
    return states + project("mlp.fc2", F.gelu(hidden, approximate="tanh"))


def _normalised(weights: Weights, name: str, states: Tensor) -> Tensor:
    return F.layer_norm(states, [WIDTH], *_of(weights, name), eps=EPSILON)


def _of(weights: Weights, name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def _under(weights: Weights, prefix: str) -> Weights:
    return {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}


@cache
@torch.inference_mode(False)
def _ready(revision: str, device: torch.device, dtype: torch.dtype) -> Weights:
    """Return the trunk's weights on the device, with the layers' projections cast to `dtype`."""
    return {
        key: weight.to(device, dtype if "_proj." in key or ".mlp." in key else torch.float)
        for key, weight in _stored(revision).items()
        if not key.startswith("head.")
    }


def _stored(revision: str) -> Weights:
    with safe_open(hub_file(NAME, "model.safetensors", "MODEL.VIT.NAME", revision), "pt") as file:
        keys = file.keys()
        vision = {key: file.get_tensor(key) for key in keys if key.startswith("vision_model.")}
    return _under(vision, "vision_model.")
