"""Cutting a long picture into tiles, and moving boxes between the picture and its tiles."""

import logging
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...modeling.base import HeadInputs
from ...modeling.detectors.fixed_classes import resize
from ...structures.tiles import MAX_TILES, tile_boxes
from ..geometry import containment

logger = logging.getLogger(__name__)

# A box is judged in each tile that holds at least this fraction of what its best tile holds of it.
_HOLDS = 0.95


@dataclass(frozen=True)
class Tiles:
    """The T tiles of one long picture. "The picture" is the model's resized input."""

    places: Tensor  # (T, 4): each tile's box in the picture
    size: tuple[int, int]  # The height and width to which every tile was resized.

    @property
    def lengths(self) -> float:
        """How many tiles long the picture is, without their overlaps."""
        return (self.places[-1, 2:] / self.places[0, 2:]).max().item()

    def to_picture(self, tile: int, boxes: Tensor) -> Tensor:
        """Convert boxes (R, 4) from one tile's pixels to the picture's."""
        return boxes / self._zoom + self.places[tile, :2].repeat(2)

    def to_tile(self, tile: int, boxes: Boxes) -> Boxes:
        """Convert boxes from the picture's pixels to one tile's, and clip them to it."""
        moved = boxes.clone()
        moved.tensor = (boxes.tensor - self.places[tile, :2].repeat(2)) * self._zoom
        moved.clip(self.size)
        return moved

    def shares(self, boxes: Tensor) -> Tensor:
        """Return the share (R, T) of each box that lies in each tile. A point counts as a pixel."""
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        boxes = torch.cat(
            [boxes[:, :2].minimum(centres - 0.5), boxes[:, 2:].maximum(centres + 0.5)], dim=1
        )
        return containment(boxes, self.places)[0]

    def holds_whole(self, boxes: Tensor) -> Tensor:
        """Tell which of the boxes (R, 4) lie within one tile."""
        return self.shares(boxes).amax(dim=1) >= _HOLDS

    def route(self, boxes: Boxes) -> tuple[list[Boxes], Tensor]:
        """Hand each of R boxes to the tiles that hold the most of it.

        Returns:
            Each tile's boxes in its own pixels, and a mask (T, R) of which ones those are.
        """
        shares = self.shares(boxes.tensor)
        holds = (shares >= _HOLDS * shares.amax(dim=1, keepdim=True)).T
        return [self.to_tile(tile, boxes[rows]) for tile, rows in enumerate(holds)], holds

    def join_detections(self, detections: list[Any], size: tuple[int, int]) -> Instances | None:
        """Return all the tiles' detections, best first, as those of a picture of this size."""
        if detections[0] is None:
            return None
        parts = [Instances(size, **found.get_fields()) for found in detections]
        for tile, part in enumerate(parts):
            part.pred_boxes = Boxes(self.to_picture(tile, part.pred_boxes.tensor))
        joined = Instances.cat(parts)
        return joined[joined.scores.argsort(descending=True, stable=True)]

    @property
    def _zoom(self) -> Tensor:
        sides = self.places[0, 2:] - self.places[0, :2]
        return (sides.new_tensor(self.size[::-1]) / sides).repeat(2)


@dataclass(frozen=True)
class Tiled:
    """A long picture's tiles, with the result of the stages before the head for them as a batch."""

    tiles: Tiles
    inputs: HeadInputs


@dataclass(frozen=True)
class Tiler:
    """Cuts long pictures into tiles, and resizes each as a photo would be."""

    options: CfgNode  # The config's MODEL.DENSECAP.TILES.
    sides: tuple[int, int]  # INPUT.MIN_SIZE_TEST and INPUT.MAX_SIZE_TEST.
    is_rgb: bool  # Whether the model's inputs are RGB.

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Tiler":
        sides = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        return cls(cfg.MODEL.DENSECAP.TILES, sides, cfg.INPUT.FORMAT == "RGB")

    def is_long(self, x: dict[str, Any]) -> bool:
        """Tell whether this input of the model is cut into tiles."""
        return len(tile_boxes(_source_size(x), self.options)) > 1

    def lengths(self, size: tuple[int, int]) -> float:
        """Return how many tiles long a picture of this height and width is, without overlaps."""
        return max(size) / tile_boxes(size, self.options)[0].max()

    def cut(self, x: dict[str, Any], device: torch.device) -> tuple[Tiles, list[dict[str, Any]]]:
        """Cut one input of the model into tiles, from its "original" if it has one.

        Returns:
            The tiles, and an input for each, with those of any "objects" that lie mostly in it.
        """
        if x.get("original") is None:
            pixels = x["image"].permute(1, 2, 0).cpu().numpy()
        else:
            pixels = x["original"][:, :, ::-1] if self.is_rgb else x["original"]
        boxes = tile_boxes(_source_size(x), self.options)
        are_long = boxes[0].max() > self.options.FROM_ASPECT * min(pixels.shape[:2])
        if are_long and len(boxes) == MAX_TILES:
            _warn_of_length(x.get("file_name") or "The picture", *pixels.shape[1::-1])
        crops = [resize(pixels[y1:y2, x1:x2], *self.sides, 32) for x1, y1, x2, y2 in boxes]
        scale = np.tile(np.divide(x["image"].shape[:0:-1], pixels.shape[1::-1]), 2)
        tiles = Tiles(torch.tensor(boxes * scale, device=device).float(), crops[0].shape[:2])
        inputs: list[dict[str, Any]] = [
            {"image": torch.from_numpy(crop.transpose(2, 0, 1).copy())} for crop in crops
        ]
        if "objects" in x:
            objects = x["objects"].to(device)
            shares = tiles.shares(objects.tensor)
            is_in = (shares >= shares.amax(dim=1, keepdim=True).clamp(max=0.5)).T
            for tile, own in enumerate(inputs):
                own["objects"] = tiles.to_tile(tile, objects[is_in[tile]])
        return tiles, inputs


def _source_size(x: dict[str, Any]) -> tuple[int, int]:
    """Return the height and width of the pixels that an input's tiles would be cut from."""
    return tuple(x["image"].shape[1:]) if x.get("original") is None else x["original"].shape[:2]


@lru_cache(maxsize=1)  # A video gets one warning.
def _warn_of_length(name: str, width: int, height: int) -> None:
    logger.warning(
        "%s is %d times as long as it is broad, which is too long for the limit of %d tiles. Fewer "
        "things are found in it. Cut it into pieces.",
        *(name, max(width, height) / min(width, height), MAX_TILES),
    )
