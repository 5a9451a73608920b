"""Embeds regions and texts in SigLIP's shared space, with frozen weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from ...checkpoint.hub import load_pretrained
from ...errors import DenseCapError
from ...io.cache import DiskCache
from ...io.files import digest
from ...modeling.lazy import LOADING, loaded_once
from ...modeling.precision import frozen_dtype
from ..backbones import base_siglip
from ..backbones.hub_vit import STRIDE

LOGIT_SCALE = 117  # SigLIP's learned factor from a cosine similarity to a logit.
_TEXTS_AT_ONCE = 4


@dataclass(frozen=True)
class Siglip:
    """Runs the parts of SigLIP that the backbone omits: the pooling head and the text tower."""

    name: str
    revision: str
    bfloat16: bool
    sharpness: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Siglip":
        options, sharpness = cfg.MODEL.VIT, cfg.MODEL.DENSECAP.NAMING.SHARPNESS
        siglip = _shared(cls(options.NAME, options.REVISION, options.BFLOAT16, sharpness))
        if (
            cfg.MODEL.BACKBONE.NAME != "build_hub_vit_backbone"
            or options.LAYERS[-1] != siglip.depth
        ):
            raise DenseCapError(
                "EverydayRCNN needs build_hub_vit_backbone with a SigLIP as MODEL.VIT.NAME, and "
                "its last layer last in MODEL.VIT.LAYERS. Start from the config general_siglip."
            )
        return siglip

    @loaded_once
    def config(self) -> Any:
        return self._load("AutoConfig")

    @property
    def width(self) -> int:
        return base_siglip.WIDTH if self._is_base else self.config.vision_config.hidden_size

    @property
    def depth(self) -> int | None:
        """The number of layers in the vision tower, or None if the network is not a SigLIP."""
        if self._is_base:
            return base_siglip.LAYERS
        is_siglip = self.config.model_type == "siglip"
        return self.config.vision_config.num_hidden_layers if is_siglip else None

    @torch.no_grad()
    def pool(self, patches: Tensor, boxes: Boxes) -> Tensor:
        """Run the pooling head's attention, masked to each box.

        Args:
            patches: (C, H, W), one image's features from SigLIP's last layer.
            boxes: R boxes, in the pixels of SigLIP's input.

        Returns:
            The attended values (R, C), for `embed_regions`.
        """
        head = self._on(self._head, patches.device)
        heads, size = head.attention.num_heads, head.attention.head_dim
        to_query, to_key, to_value = head.attention.in_proj_weight.chunk(3)
        query_bias, _, value_bias = head.attention.in_proj_bias.chunk(3)
        # There is one query for all boxes, so it is multiplied into the keys' weights.
        query = F.linear(head.probe.flatten(), to_query, query_bias).view(heads, 1, size)
        probes = (query @ to_key.view(heads, size, -1)).squeeze(1).float() / size**0.5
        flat = patches.flatten(1).T
        logits = self.sharpness * (probes @ flat.float().T)  # (heads, H W)
        values = F.linear(flat.to(to_value.dtype), to_value, value_bias).float()
        inside = coverage(boxes, *patches.shape[1:]).clamp(min=1e-20).log()  # (R, H W)
        attention = (logits[:, None] + inside).softmax(dim=2)
        return (attention @ values.view(-1, heads, size).transpose(0, 1)).transpose(0, 1).flatten(1)

    @torch.no_grad()
    def embed_regions(self, pooled: Tensor) -> Tensor:
        """Run the rest of the pooling head on `pool`'s result, and return unit vectors (R, C)."""
        head = self._on(self._head, pooled.device)
        states = head.attention.out_proj(pooled.to(head.probe.dtype))
        return F.normalize((states + head.mlp(head.layernorm(states))).float())

    @torch.no_grad()
    def embed_pictures(self, images: Sequence[Tensor]) -> Tensor:
        """Embed whole images as SigLIP was trained to: squeezed into its own square.

        Args:
            images: N normalised images (3, H, W), of any sizes.

        Returns:
            Unit vectors (N, C).
        """
        tower = self._on(self._net.vision_model, images[0].device)
        side = self.config.vision_config.image_size
        squares = [F.interpolate(x[None], side, mode="bicubic", antialias=True) for x in images]
        return F.normalize(tower(torch.cat(squares).to(tower.dtype)).pooler_output.float())

    def embed_texts(self, texts: Sequence[str], device: torch.device, cache: str = "") -> Tensor:
        """Embed texts with the text tower.

        Args:
            texts: T phrases, such as "a dog".
            device: where to compute and return the embeddings.
            cache: a folder in which the embeddings are cached, or "" for no cache.

        Returns:
            Unit vectors (T, C).
        """
        file = Path(cache, f"texts-{digest(self, self._fingerprint)}.sqlite")
        kept = DiskCache(file) if cache else None
        known = {text: kept.get(text) if kept else None for text in texts}
        new = [text for text, vector in known.items() if vector is None]
        starts = range(0, len(new), _TEXTS_AT_ONCE)
        for start in tqdm(starts, "Embedding texts", delay=5, unit_scale=_TEXTS_AT_ONCE):
            batch = new[start : start + _TEXTS_AT_ONCE]
            for text, vector in zip(batch, self._embed_texts(batch, device), strict=True):
                known[text] = stored = vector.tobytes()
                if kept:
                    kept.put(text, stored)
        joined = bytearray().join(known[text] or b"" for text in texts)
        vectors = np.frombuffer(joined, np.float16).reshape(-1, self.width)
        return F.normalize(torch.from_numpy(vectors).to(device, torch.float))

    @torch.no_grad()
    def _embed_texts(self, texts: Sequence[str], device: torch.device) -> np.ndarray:
        # The tower was trained on texts padded with end tokens, and fails on shorter inputs.
        length = self.config.text_config.max_position_embeddings
        rows = [encoding.ids for encoding in self._tokenizer.encode_batch(list(texts))]
        tokens = torch.tensor([(row[: length - 1] + row[-1:] * length)[:length] for row in rows])
        tower = self._on(self._net.text_model, device)
        return tower(tokens.to(device)).pooler_output.half().cpu().numpy()

    @property
    def _is_base(self) -> bool:
        """Whether this is the shipped models' SigLIP, which needs `transformers` only for texts."""
        return self.name == base_siglip.NAME

    @loaded_once
    def _head(self) -> Any:
        if self._is_base:
            return base_siglip.pooling_head(self.revision)
        return self._net.vision_model.head

    @loaded_once
    def _net(self) -> Any:
        return self._load("AutoModel", dtype=torch.float).eval().requires_grad_(False)

    @loaded_once
    def _tokenizer(self) -> Any:
        return self._load("PreTrainedTokenizerFast").backend_tokenizer

    @loaded_once
    def _fingerprint(self) -> list[float]:
        """A few of the weights, so that different networks of the same name get separate caches."""
        return self._net.text_model.head.bias.bfloat16().tolist()

    def _on(self, part: Any, device: torch.device) -> Any:
        with LOADING:
            return part.to(device, frozen_dtype(device, self.bfloat16))

    def _load(self, kind: str, **options: Any) -> Any:
        return load_pretrained(kind, self.name, "MODEL.VIT.NAME", self.revision, **options)


@cache
def _shared(siglip: Siglip) -> Siglip:
    """Return one shared instance for equal settings, so that the network is loaded only once."""
    return siglip


def coverage(boxes: Boxes, rows: int, columns: int) -> Tensor:
    """Measure how much of each patch lies inside each box.

    Args:
        boxes: R boxes, in the pixels of SigLIP's input.
        rows, columns: the size of the patch grid.

    Returns:
        Fractions from 0 to 1, as (R, rows * columns).
    """

    def along(low: Tensor, high: Tensor, count: int) -> Tensor:
        starts = torch.arange(count, device=low.device)
        return (high[:, None].minimum(starts + 1) - low[:, None].maximum(starts)).clamp(min=0)

    x1, y1, x2, y2 = (boxes.tensor / STRIDE).unbind(dim=1)
    # A box without an area still lies in a patch.
    down, across = along(y1, y2.maximum(y1 + 0.01), rows), along(x1, x2.maximum(x1 + 0.01), columns)
    return (down[:, :, None] * across[:, None]).flatten(1)
