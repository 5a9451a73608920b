"""The user's pictures: which to learn from and which to hold out, and what to rehearse on them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from tqdm import tqdm

from ..data.catalog import DatasetDict, index_of, regions_of, register_densecap_dataset
from ..data.index import Index
from ..data.mapper import region_filter
from ..data.pictures import read_picture
from ..data.records import SPLITS
from ..engine.datasets import with_objects
from ..errors import DenseCapError
from ..evaluation.matching import pairwise_iou
from ..files import digest
from ..inference.captioner import DenseCaptioner
from ..inference.result import Description
from ..structures import Regions

MAX_HELD_OUT = 200  # Of each of val and test. More would take longer than the training.
MAX_REHEARSED = 500
_SAME_PLACE = 0.3  # IoU.
_SOURCE = "finetune_data"


class Pictures(NamedTuple):
    train: list[DatasetDict]
    val: list[DatasetDict]
    test: list[DatasetDict]


def open_data(path: str, image_root: str | None, caption_field: str | None) -> Index:
    for split in SPLITS:
        _forget(f"{_SOURCE}_{split}")
    register_densecap_dataset(_SOURCE, path, image_root, caption_field)
    index = index_of(f"{_SOURCE}_train")
    assert index
    return index


def split_pictures(cfg: CfgNode, index: Index) -> Pictures:
    """The labelled pictures of the data's own splits. If none is held out, a fifth are drawn."""
    present = {image.split for image, _ in index.with_pictures()} | {"train"}
    train, val, test = (
        _labelled(cfg, _shuffled(with_objects(cfg, f"{_SOURCE}_{split}", detect=True)))
        if split in present
        else []
        for split in SPLITS
    )
    if not (val or test):
        drawn = min(max(len(train) // 5, 1), MAX_HELD_OUT)
        val, train = train[:drawn], train[drawn:]
    if not train:
        raise DenseCapError(
            f"{index.source.root} has too few labelled pictures: with {len(val + test)} held out, "
            "none is left to learn from. Label twenty or more, with phrases of at most "
            f"{cfg.INPUT.DENSECAP.MAX_WORDS} words, or raise INPUT.DENSECAP.MAX_WORDS. "
            "`densecap-d2 prepare` shows which regions are dropped, and why."
        )
    return Pictures(train, val[:MAX_HELD_OUT], test[:MAX_HELD_OUT])


def rehearsed(captioner: DenseCaptioner, images: list[DatasetDict]) -> list[DatasetDict]:
    """The pictures again, with their labels and what the model now says of their other parts.

    People label only what they care about. From their labels alone a model would learn that
    nothing else is a region, and that every region has one of their few names.
    """
    subject_of = captioner.model.roi_heads.decoder.subject_of
    result = []
    for image in tqdm(images[:MAX_REHEARSED], "Noting what the model knows", unit=" pictures"):
        boxes, phrases = regions_of(image)
        said = describe(captioner, image)
        overlaps = pairwise_iou(said.boxes, boxes, 0).max(axis=1) > _SAME_PLACE
        # What it calls a labelled thing, the labels overrule in all of the picture.
        overruled = {subject_of(c) for c, o in zip(said.captions, overlaps, strict=True) if o}
        regions = [*zip(boxes, phrases, strict=True)] + [
            (box, caption)
            for box, caption in zip(said.boxes, said.captions, strict=True)
            if subject_of(caption) not in overruled
        ]
        result.append(image | {"annotations": [_annotation(*region) for region in regions]})
    return result


def describe(captioner: DenseCaptioner, image: DatasetDict, **options: Any) -> Description:
    """In the frame of the picture's labels."""
    bgr = read_picture(image["file_name"], (image["width"], image["height"]))
    objects = (
        Regions(image["objects"], image.get("object_names", [])) if "objects" in image else None
    )
    return captioner.describe(bgr, objects=objects, **options)


def register(name: str, images: list[DatasetDict]) -> None:
    _forget(name)
    DatasetCatalog.register(name, images.copy)


def _forget(name: str) -> None:
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.pop(name, None)


def _shuffled(images: Iterable[DatasetDict]) -> list[DatasetDict]:
    return sorted(images, key=lambda image: digest("finetune", image["image_id"]))


def _labelled(cfg: CfgNode, images: list[DatasetDict]) -> list[DatasetDict]:
    keep = region_filter(cfg)
    return [i for i in images if keep(regions_of(i), i["width"], i["height"]).phrases]


def _annotation(box: np.ndarray, caption: str) -> dict[str, Any]:
    return {"bbox": box.tolist(), "bbox_mode": BoxMode.XYXY_ABS, "caption": caption}
