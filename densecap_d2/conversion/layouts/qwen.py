"""Qwen3-VL's conversations, whose answer is a JSON list of {bbox_2d, label} in thousandths."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..examples import Example
from .parts import by_split, on_grid, write_list

_BINS = 1000
_QUESTION = "<image>\nFind each region and describe it. Answer in JSON, with bbox_2d and label."


def write(examples: Iterable[Example], folder: Path) -> list[str]:
    for file, own in by_split(examples, folder, ".json"):
        write_list(file, map(_conversation, own))
    return ["Boxes are rounded to thousandths of the picture's sides, as Qwen3-VL takes them."]


def _conversation(example: Example) -> dict[str, Any]:
    boxes = on_grid(np.round(example.fractions() * _BINS), _BINS)
    shapes = [
        {"bbox_2d": box, "label": caption}
        for box, caption in zip(boxes, example.captions, strict=True)
    ]
    # With JSON's own escape for <, a caption cannot pass for a token such as <image> or <|im_end|>.
    answer = json.dumps(shapes, ensure_ascii=False).replace("<", "\\u003c")
    turns = [{"from": "human", "value": _QUESTION}, {"from": "gpt", "value": answer}]
    return {"image": example.file_name, "bbox_type": "norm1000", "conversations": turns}
