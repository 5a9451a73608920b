"""Answering from a crop for each question, which works for any model with a chat template."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from .questions import Box, Reply, chat_text

MARGIN = 0.12  # A crop has this share of the box's width and height added on each side.


def reply_from_crops(
    network: Any, processor: Any, picture: Image.Image, replies: Sequence[Reply]
) -> None:
    """Complete the replies to questions about one RGB picture, in one batch."""
    questions = [reply.question for reply in replies]
    windows = [with_margin(q.box, picture.size) if q.box else q.window for q in questions]
    inputs = processor(
        text=[chat_text(processor, question) for question in questions],
        images=[[picture.crop(window)] for window in windows],
        padding=True,
        return_tensors="pt",
    )
    end = torch.tensor(network.generation_config.eos_token_id).flatten()[0]
    network.generate(
        **inputs.to(network.device, network.dtype),
        max_new_tokens=max(question.most_tokens for question in questions),
        do_sample=False,
        num_beams=1,
        pad_token_id=int(end),
        logits_processor=[partial(_choose_tokens, replies, int(end))],
    )


def with_margin(box: Box, size: tuple[int, int]) -> Box:
    """Widen a box within a picture of this width and height, so that a crop shows what it holds.

    A thin box is widened to half its length.
    """
    x1, y1, x2, y2 = box
    width, height = (max(side * (1 + 2 * MARGIN), 8) for side in (x2 - x1, y2 - y1))
    width, height = max(width, height / 2), max(height, width / 2)
    left, top = (x1 + x2 - width) / 2, (y1 + y2 - height) / 2
    return max(left, 0), max(top, 0), min(left + width, size[0]), min(top + height, size[1])


def _choose_tokens(replies: Sequence[Reply], end: int, _: Tensor, logits: Tensor) -> Tensor:
    """Leave only each reply's choice among the logits (R, tokens), as a logits processor."""
    only = torch.full_like(logits, -torch.inf)
    for row, reply in enumerate(replies):
        if reply.answer is None:
            reply.add_token(logits[row].float().cpu())
        only[row, reply.tokens[-1] if reply.answer is None else end] = 0
    return only
