"""Loading a vision-language model on first use, and putting questions to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from detectron2.config import CfgNode
from PIL import Image

from ...checkpoint.hub import load_pretrained
from ...errors import DenseCapError
from ...modeling.fast_cpu.kernels import pack_linears
from ...modeling.lazy import LOADING, loaded_once
from ...modeling.precision import frozen_dtype
from . import pooled
from .crops import reply_from_crops
from .questions import Answer, Question, Reply

_OPTION = "MODEL.DENSECAP.LANGUAGE_MODEL"


@dataclass(frozen=True)
class LanguageModel:
    """Runs the pretrained model. It is not an `nn.Module`, so checkpoints omit its weights."""

    name: str
    revision: str
    bfloat16: bool
    batch_size: int

    @classmethod
    def from_config(cls, options: CfgNode) -> "LanguageModel":
        """`options` is the config's MODEL.DENSECAP.LANGUAGE_MODEL."""
        if min(options.BATCH_SIZE, options.MAX_TOKENS) < 1:
            raise DenseCapError(f"BATCH_SIZE and MAX_TOKENS under {_OPTION} must be 1 or more.")
        return cls(options.NAME, options.REVISION, options.BFLOAT16, options.BATCH_SIZE)

    @torch.no_grad()
    def answer(
        self, picture: Image.Image, questions: Sequence[Question], device: torch.device
    ) -> list[Answer]:
        """Answer each question about one RGB picture. Equal questions are asked only once."""
        if not questions:
            return []
        processor = self.processor
        with LOADING, torch.inference_mode(False):
            network = _network(
                self.name, self.revision, device, frozen_dtype(device, self.bfloat16)
            )
        ends = torch.tensor(network.generation_config.eos_token_id).flatten().tolist()
        replies = {question: Reply(question, processor.tokenizer, ends) for question in questions}
        waiting = list(replies.values())
        with torch.autocast(device.type, enabled=False):  # It has a precision of its own.
            if network.config.model_type == pooled.MODEL_TYPE:
                pooled.reply_from_features(network, processor, picture, waiting)
            else:
                for start in range(0, len(waiting), self.batch_size):
                    batch = waiting[start : start + self.batch_size]
                    reply_from_crops(network, processor, picture, batch)
        return [replies[question].answer or Answer("", (0.0,), False) for question in questions]

    @loaded_once
    def processor(self) -> Any:
        processor = load_pretrained("AutoProcessor", self.name, f"{_OPTION}.NAME", self.revision)
        if not hasattr(processor, "image_processor") or not processor.chat_template:
            raise DenseCapError(
                f"{self.name} cannot be asked about a picture: it has no image processor "
                f"or no chat template. Set {_OPTION}.NAME to an instruction-tuned model."
            )
        processor.tokenizer.padding_side = "left"
        processor.image_processor.do_image_splitting = False  # A crop needs only one tile.
        return processor


@cache
def _network(name: str, revision: str, device: torch.device, dtype: torch.dtype) -> Any:
    kind, option = "AutoModelForImageTextToText", f"{_OPTION}.NAME"
    network = load_pretrained(kind, name, option, revision, dtype=dtype)
    network.to(device).eval().requires_grad_(False)
    if network.config.model_type == pooled.MODEL_TYPE:
        for part in (network.model.vision_model, network.model.text_model, network.lm_head):
            pack_linears(part)
    return network
