"""OWL-ViT (Minderer et al., 2022), an open-vocabulary detector that takes text queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert
from tqdm import tqdm

from ...checkpoint.hub import load_pretrained
from ...errors import DenseCapError
from ...modeling.lazy import LOADING, loaded_once
from ...modeling.precision import frozen_dtype

NAME = "google/owlvit-base-patch32"
_OPTION = "MODEL.DENSECAP.DETECTOR.NAME"
# CLIP's normalisation of RGB, which every OWL-ViT has.
_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_TEXTS_AT_ONCE = 64


@dataclass(frozen=True)
class OwlNetwork:
    """Wraps the pretrained OWL-ViT, which is loaded on first use.

    It predicts a fixed number J of boxes per image, each with an embedding of E values. The dot
    product of a box's embedding and a text's is the logit that the box shows the named object.
    """

    name: str
    revision: str
    bfloat16: bool

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "OwlNetwork":
        options = cfg.MODEL.DENSECAP.DETECTOR
        return _shared(cls(options.NAME, options.REVISION, options.BFLOAT16))

    @property
    def width(self) -> int:
        """E: the size of the network's own embeddings, and one more value for a box's bias."""
        return 1 + (512 if self.name == NAME else self._config.text_config.hidden_size)

    @torch.no_grad()
    def embed_image(self, image: Tensor) -> dict[str, Tensor]:
        """Find the boxes of one image, which is stretched to the network's own square size.

        Args:
            image: (1, 3, H, W), in RGB from 0 to 255.

        Returns:
            "boxes" (1, J, 4) as fractions of the image's sides, and their "embeddings" (1, J, E).
        """
        net = self._on(image.device)
        size = [net.config.vision_config.image_size] * 2
        pixels = F.interpolate(image.float(), size, mode="bicubic", antialias=True).clamp(0, 255)
        mean, std = (255 * pixels.new_tensor(values).view(3, 1, 1) for values in (_MEAN, _STD))
        grid = net.image_embedder((pixels - mean) / std)[0].float()
        patches, head = grid.flatten(1, 2), net.class_head
        boxes = box_convert(net.box_predictor(patches, grid), "cxcywh", "xyxy").clamp(0, 1)
        directions = F.normalize(head.dense0(patches), dim=2)
        scales = F.elu(head.logit_scale(patches)) + 1
        embeddings = torch.cat([directions, head.logit_shift(patches)], dim=2) * scales
        return {"boxes": boxes, "embeddings": embeddings}

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """Return the embeddings (len(texts), E) of phrases such as "a dog"."""
        net, vectors = self._on(device).owlvit, []
        length = net.config.text_config.max_position_embeddings
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        for start in tqdm(starts, "Embedding names", delay=5, unit_scale=_TEXTS_AT_ONCE):
            prompts = [f"a photo of {text}" for text in texts[start : start + _TEXTS_AT_ONCE]]
            tokens = self._tokenizer(
                prompts, padding=True, truncation=True, max_length=length, return_tensors="pt"
            )
            vectors.append(net.text_projection(net.text_model(**tokens.to(device)).pooler_output))
        return F.pad(F.normalize(torch.cat(vectors).float()), (0, 1), value=1)

    def head_weights(self) -> dict[str, Tensor]:
        """Return the class head's weights, which the feature cache hashes to identify the model."""
        return self.net.class_head.state_dict()

    def _on(self, device: torch.device) -> Any:
        """Return the network on the device. Its heads stay in float32, so boxes are not rounded."""
        with LOADING:
            self.net.to(device).owlvit.vision_model.to(frozen_dtype(device, self.bfloat16))
        return self.net

    @loaded_once
    def net(self) -> Any:
        options = {"config": self._config, "dtype": torch.float}
        net = self._load("OwlViTForObjectDetection", **options).eval().requires_grad_(False)
        net.owlvit.vision_model.register_forward_pre_hook(_to_own_dtype, with_kwargs=True)
        net.layer_norm.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        return net

    @loaded_once
    def _config(self) -> Any:
        config = self._load("AutoConfig")
        if config.model_type != "owlvit":
            raise DenseCapError(
                f"{self.name} is no OWL-ViT, which MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY asks "
                f"for. Set {_OPTION} to one such as {NAME}."
            )
        return config

    @loaded_once
    def _tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    def _load(self, kind: str, **options: Any) -> Any:
        return load_pretrained(kind, self.name, _OPTION, self.revision, **options)


@cache
def _shared(network: OwlNetwork) -> OwlNetwork:
    """Return one shared instance for equal settings, so that the weights are loaded only once."""
    return network


def _to_own_dtype(module: Any, inputs: tuple, named: dict[str, Any]) -> tuple[tuple, dict]:
    return inputs, named | {"pixel_values": named["pixel_values"].to(module.dtype)}
