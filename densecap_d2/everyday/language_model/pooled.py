"""Answering from pooled features, so that the vision tower runs once for all regions of a window.

It works for models of Idefics3's design, such as SmolVLM. Their connector folds any square grid of
features into tokens, and so takes the result of RoIAlign with no training.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import roi_align

from .prefix_tree import PrefixTree
from .questions import Box, Question, Reply, chat_text

MODEL_TYPE = "idefics3"
_QUESTIONS_AT_ONCE = 64  # The cost of attention grows with the square of a tree's size.


def reply_from_features(
    network: Any, processor: Any, picture: Image.Image, replies: Sequence[Reply]
) -> None:
    """Complete the replies to questions about one RGB picture, in batches."""
    by_window = sorted(replies, key=lambda reply: reply.question.window)
    encode = cache(partial(encode_window, network, processor, picture))
    for start in range(0, len(by_window), _QUESTIONS_AT_ONCE):
        tree = PrefixTree(network.model.text_model, network.lm_head)
        waiting = []
        batch = by_window[start : start + _QUESTIONS_AT_ONCE]
        for window, group in groupby(batch, key=lambda reply: reply.question.window):
            tokens_of: dict[Box | None, list[int]] = {}
            for reply in group:
                if (box := reply.question.box) not in tokens_of:
                    tokens_of[box] = tree.add_tokens(_pool(network, encode(window), window, box))
                waiting.append((reply, _prompt_tokens(processor, reply.question, tokens_of[box])))
        while waiting:
            logits = tree.next_logits([prompt + reply.tokens for reply, prompt in waiting])
            for (reply, _), row in zip(waiting, logits.cpu(), strict=True):
                reply.add_token(row)
            waiting = [(reply, prompt) for reply, prompt in waiting if reply.answer is None]


def encode_window(network: Any, processor: Any, picture: Image.Image, window: Box) -> Tensor:
    """Stretch a window to the vision tower's square, and return its features (C, G, G)."""
    tower, settings = network.model.vision_model, processor.image_processor
    size = (tower.config.image_size,) * 2
    rgb = np.array(picture.resize(size, Image.Resampling.LANCZOS, window)) / 255
    pixels = torch.from_numpy((rgb - settings.image_mean) / settings.image_std)
    states = tower(pixels.permute(2, 0, 1)[None].to(network.device, network.dtype))
    return states.last_hidden_state[0].T.unflatten(1, (size[0] // tower.config.patch_size, -1))


def _pool(network: Any, grid: Tensor, window: Box, box: Box | None) -> Tensor:
    """Return the input embeddings of a window, or the quarter as many of a box in that window."""
    connector = network.model.connector
    if box is not None:
        left, top, right, bottom = window
        corners = np.subtract(box, [left, top] * 2) / ([right - left, bottom - top] * 2)
        cells = torch.tensor(corners.clip(0, 1) * grid.shape[1]).to(grid.device, torch.float)
        side = grid.shape[1] // 2 // connector.scale_factor * connector.scale_factor
        grid = roi_align(grid[None].float(), [cells[None]], side, aligned=True)[0].to(grid.dtype)
    return connector(grid.flatten(1).T[None].contiguous())[0]


def _prompt_tokens(processor: Any, question: Question, image: list[int]) -> list[int]:
    """Return the tokens that the processor would give, with `image` in the place of a picture."""
    before, _, after = chat_text(processor, question).partition(str(processor.image_token))
    edge = str(processor.fake_image_token)
    encode = partial(processor.tokenizer.encode, add_special_tokens=False)
    return encode(before + edge + processor.global_image_tag) + image + encode(edge + after)
