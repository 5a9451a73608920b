"""COCO's detection layout with a `caption` on each annotation, and one category for all."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from ...structures import to_bbox
from ..examples import Example
from .parts import by_split, write_list

_CATEGORY = {"id": 1, "name": "region", "supercategory": "region"}
_HEAD = {"info": {"description": "Dense captions"}, "licenses": [], "categories": [_CATEGORY]}


def write(examples: Iterable[Example], folder: Path) -> list[str]:
    numbers = count(1)  # COCOeval takes an annotation's id of 0 for no match.
    for file, own in by_split(examples, folder, ".json"):
        images: list[dict[str, Any]] = []
        file.write(json.dumps(_HEAD).encode().removesuffix(b"}") + b',\n"annotations": ')
        write_list(file, _annotations(own, numbers, images))
        file.write(b', "images": ')
        write_list(file, images)
        file.write(b"}\n")
    return []


def _annotations(
    examples: Iterable[Example], numbers: Iterator[int], images: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Yield each region's annotation, and append each picture's entry to `images` meanwhile."""
    for example in examples:
        size = {"width": example.width, "height": example.height}
        images.append({"id": example.id, "file_name": example.file_name, **size})
        for box, caption in zip(map(to_bbox, example.boxes), example.captions, strict=True):
            yield {
                "id": next(numbers),
                "image_id": example.id,
                "category_id": _CATEGORY["id"],
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
                "caption": caption,
            }
