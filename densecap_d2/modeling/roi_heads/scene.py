"""Encoding a batch's regions together with the boxes that give them context."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise

import torch
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...errors import DenseCapError
from ..records import Record, select
from .context import ContextSource, Scene

Sizes = list[tuple[int, int]]  # Each image's height and width.


def whole_image(size: tuple[int, int], like: Tensor) -> Boxes:
    """Return one box around an image of this height and width, on the device of `like`."""
    height, width = size
    return Boxes(like.new_tensor([[0, 0, width, height]]))


def context_boxes(
    context: ContextSource, sizes: Sizes, boxes: list[Boxes], objects: list[Boxes] | None
) -> list[Boxes]:
    """Let the context source choose each image's context among the whole image and its objects."""
    if objects is None and context.uses_objects:
        raise DenseCapError(
            "This model reads context objects. Pass objects=, or set MODEL.META_ARCHITECTURE "
            "to DenseCapRCNN, which does."
        )
    images = zip(sizes, boxes, objects or [own[:0] for own in boxes], strict=True)
    return [context.boxes(whole_image(size, own.tensor), found) for size, own, found in images]


def encode_together(
    encode: Callable[[list[Boxes]], Record], *groups: list[Boxes]
) -> Sequence[Record]:
    """Encode several groups of boxes in one call, so that batch normalisation sees them all.

    Args:
        encode: maps the boxes of N images to a record with a row for each box.
        groups: each holds the boxes of the same N images.

    Returns:
        A record for each group, whose rows are concatenated over the images.
    """
    images = list(zip(*groups, strict=True))
    encoded = encode([Boxes.cat(image) for image in images])
    counts = [len(boxes) for boxes in chain(*images)]
    rows = torch.arange(sum(counts), device=groups[0][0].device).split(counts)
    return [select(encoded, torch.cat(rows[i :: len(groups)])) for i in range(len(groups))]


def build_scene(context: ContextSource, codes: Tensor, boxes: list[Boxes], sizes: Sizes) -> Scene:
    """Arrange the codes (sum of K, D) of the images' context `boxes` as a padded `Scene`."""
    geometry = list(map(context.scene_geometry, boxes, sizes))
    counts = codes.new_tensor([len(own) for own in boxes], dtype=torch.long)
    return Scene(by_image(codes, boxes), pad_sequence(geometry, batch_first=True), counts)


def by_image(values: Tensor, boxes: list[Boxes]) -> Tensor:
    """Turn a tensor with a row for each box into one of shape (N, K, ...), padded with zeros."""
    return pad_sequence(list(values.split([len(own) for own in boxes])), batch_first=True)


def split_by_image(record: Record, boxes: list[Boxes]) -> list[Record]:
    """Split a record with a row for each box into one record for each image."""
    bounds = pairwise(accumulate(map(len, boxes), initial=0))
    return [select(record, slice(start, end)) for start, end in bounds]


def image_indices(boxes: list[Boxes]) -> Tensor:
    """Return the index (R,) of each box's image."""
    return torch.cat(
        [own.tensor.new_full([len(own)], i, dtype=torch.long) for i, own in enumerate(boxes)]
    )


def area_fractions(boxes: list[Boxes], sizes: Sizes) -> Tensor:
    """Return each box's area (R,) as a fraction of its image's."""
    return torch.cat([own.area() / (h * w) for own, (h, w) in zip(boxes, sizes, strict=True)])
