"""Mapping a dataset dict to the model's input."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.structures import Boxes, Instances

from ..io.pictures import read_picture
from ..settings.choices import check_choices
from ..settings.migration import architecture_name
from ..structures import Captions, RegionFilter
from ..structures.named_boxes import with_names
from ..structures.tiles import draw_tile, tile_boxes
from .catalog import DatasetDict, regions_of

_OPPOSITE = {"left": "right", "right": "left"}


def region_filter(cfg: CfgNode) -> RegionFilter:
    options = cfg.INPUT.DENSECAP
    return RegionFilter(options.TOKENIZER, options.MAX_WORDS, options.EDGE_BOXES)


class DenseCapMapper:
    """Reads and augments a picture, and applies the same transforms to its boxes.

    The result is the dataset dict without "annotations", and with these keys set:

    - "image": a uint8 tensor (3, H, W).
    - "instances", if `with_regions`: `Instances` with `gt_boxes`, `gt_classes` and `gt_captions`.
    - "objects", if the dataset dict has context objects (an array (K, 4) of x1, y1, x2, y2): the
      non-empty ones as `Boxes`, or as `NamedBoxes` if "object_names" gives each one's class.
    - "original", outside training, for a picture that the model cuts into tiles: its BGR pixels.
    - "inclusive_corners": the option of that name, which the evaluator reads.
    """

    @configurable
    def __init__(
        self,
        *,
        with_regions: bool,
        augmentations: Sequence[T.Augmentation],
        image_format: str,
        keep: RegionFilter,
        flip_words: bool,
        inclusive_corners: bool = False,
        tiles: CfgNode | None = None,
        is_train: bool = False,
    ) -> None:
        """Create the mapper, from a config or from these arguments.

        Args:
            with_regions: Whether to add the ground-truth regions as "instances".
            augmentations: The augmentations to apply, in order.
            image_format: "RGB" or "BGR".
            keep: Selects the labelled regions to use.
            flip_words: Whether a horizontal flip also swaps "left" and "right" in the captions.
            inclusive_corners: Whether a region's x2 and y2 are the last pixel inside its box.
            tiles: MODEL.DENSECAP.TILES, if the model cuts long pictures into tiles.
            is_train: Whether to crop such a picture to one of its tiles, as prediction will see it.
        """
        self.with_regions = with_regions
        self.augmentations = T.AugmentationList(augmentations)
        self.image_format = image_format
        self.keep = keep
        self.flip_words = flip_words
        self.inclusive_corners = inclusive_corners
        self.tiles, self.is_train = tiles, is_train

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict:
        check_choices(cfg, "INPUT.")
        augmentations, crop = build_augmentation(cfg, is_train), cfg.INPUT.CROP
        if is_train and crop.ENABLED:
            augmentations.insert(0, T.RandomCrop(crop.TYPE, crop.SIZE))
        return {
            "with_regions": is_train or cfg.TEST.TRUE_BOXES,
            "augmentations": augmentations,
            "image_format": cfg.INPUT.FORMAT,
            "keep": region_filter(cfg),
            "flip_words": cfg.INPUT.DENSECAP.FLIP_WORDS,
            "inclusive_corners": cfg.INPUT.DENSECAP.INCLUSIVE_CORNERS,
            "tiles": cfg.MODEL.DENSECAP.TILES if architecture_name(cfg) == "EverydayRCNN" else None,
            "is_train": is_train,
        }

    def __call__(self, image: DatasetDict) -> dict[str, Any]:
        """Turn one dataset dict into one input of the model."""
        size = image["width"], image["height"]
        bgr = read_picture(image["file_name"], size)
        result = {key: value for key, value in image.items() if key != "annotations"}
        labels = self.keep(regions_of(image), *size) if self.with_regions else None
        crop: T.Transform = T.NoOpTransform()
        if self.tiles and len(tiles := tile_boxes(bgr.shape[:2], self.tiles)) > 1:
            if self.is_train and labels is not None:
                (x1, y1, x2, y2), is_in = draw_tile(tiles, labels.boxes)
                crop, labels = T.CropTransform(x1, y1, x2 - x1, y2 - y1), labels.select(is_in)
            else:
                result["original"] = bgr
        pixels = crop.apply_image(bgr)
        picture = T.AugInput(pixels[:, :, ::-1] if self.image_format == "RGB" else pixels)
        transforms = T.TransformList([crop, self.augmentations(picture)])
        shape = picture.image.shape[:2]

        def move(boxes: np.ndarray) -> Boxes:
            moved = Boxes(transforms.apply_box(np.array(boxes, dtype=float)))
            moved.clip(shape)
            return moved

        result["image"] = torch.from_numpy(picture.image.transpose(2, 0, 1).copy())
        result["inclusive_corners"] = self.inclusive_corners
        if "objects" in image:
            objects = with_names(move(image["objects"]), image.get("object_names", ()))
            result["objects"] = objects[objects.nonempty()]
        if labels is not None:
            boxes, phrases = labels
            if self.inclusive_corners:
                boxes = boxes + np.array([0, 0, 1, 1])
            flips = sum(isinstance(t, T.HFlipTransform) for t in transforms.transforms)
            if self.flip_words and flips % 2:
                phrases = [swap_left_and_right(phrase) for phrase in phrases]
            regions = Instances(shape, gt_boxes=move(boxes), gt_captions=Captions(phrases))
            regions.gt_classes = torch.zeros(len(phrases), dtype=torch.long)
            if "source_index" in image:  # The number of the training set that the image is from.
                regions.gt_sources = torch.full_like(regions.gt_classes, image["source_index"])
            result["instances"] = regions[regions.gt_boxes.nonempty()]
        return result


def swap_left_and_right(phrase: str) -> str:
    return re.sub(
        r"\b(left|right)\b", lambda word: _OPPOSITE[word[0].lower()], phrase, flags=re.I | re.A
    )
