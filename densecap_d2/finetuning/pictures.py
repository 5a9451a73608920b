"""The user's pictures: which to learn from and which to hold out, and what to rehearse on them."""

import logging
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from tqdm import tqdm

from ..data.catalog import DatasetDict, index_of, regions_of, register_densecap_dataset
from ..data.mapper import region_filter
from ..data.prepare.copies import group_copies
from ..data.prepare.index import Index
from ..data.prepare.own_table import listed_identities
from ..data.records import SPLITS
from ..engine.datasets import with_objects
from ..errors import DenseCapError
from ..evaluation.matching import pairwise_iou
from ..inference.box_faults import cover_something
from ..inference.captioner import DenseCaptioner
from ..inference.result import Description
from ..io.files import digest
from ..io.identity import identity_of
from ..io.pictures import read_picture
from ..structures import Regions

logger = logging.getLogger(__name__)

MAX_HELD_OUT = 200  # The most pictures of val, and of test, to score. More outlast the training.
MAX_REHEARSED = 500
_SAME_PLACE = 0.3  # IoU.
_SAME_BOX = 0.99  # IoU. No person draws a box so like a model's.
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
    """Divide the labelled pictures by the data's splits. If none is held out, draw a fifth."""
    present = {image.split for image, _ in index.with_pictures()} | {"train"}
    train, val, test = (
        _labelled(cfg, _shuffled(with_objects(cfg, f"{_SOURCE}_{split}", detect=True)))
        if split in present
        else []
        for split in SPLITS
    )
    train, val, test = _without_leaks(Pictures(train, val, test))
    if not train:
        raise DenseCapError(
            f"{index.source.root} has too few labelled pictures: with {len(val + test)} held out, "
            "none is left to learn from. Label twenty or more different ones, with phrases of "
            "at most "
            f"{cfg.INPUT.DENSECAP.MAX_WORDS} words, or raise INPUT.DENSECAP.MAX_WORDS. "
            "`densecap-d2 prepare` shows which regions are dropped, and why."
        )
    return Pictures(train, val[:MAX_HELD_OUT], test[:MAX_HELD_OUT])


def _without_leaks(given: Pictures) -> Pictures:
    """Hold out each picture only once, and none whose copy is learned from.

    If that leaves none, a fifth of the pictures are drawn.
    """
    paths = [image["file_name"] for part in given for image in part]
    group_of = dict(zip(paths, group_copies(paths), strict=True))

    def group(image: DatasetDict) -> int:
        return group_of[image["file_name"]]

    learned = dict.fromkeys(map(group, given.train))
    train = given.train + [image for image in given.val + given.test if group(image) in learned]
    if leaks := train[len(given.train) :]:
        logger.warning(
            "%d held-out pictures, such as %s, are copies of training pictures, and join those.",
            *(len(leaks), leaks[0]["file_name"]),
        )
    val = {group(image): image for image in given.val if group(image) not in learned}
    test = {group(i): i for i in given.test if group(i) not in learned and group(i) not in val}
    if not (val or test):
        drawn = set(list(learned)[: min(max(len(learned) // 5, 1), MAX_HELD_OUT)])
        val = {group(image): image for image in train if group(image) in drawn}
        train = [image for image in train if group(image) not in drawn]
    return Pictures(train, list(val.values()), list(test.values()))


def predicted_pictures(index: Index) -> set[str]:
    """Return the identities of the pictures whose labels began as a table from `predict --csv`."""
    tables = map(listed_identities, index.source.labels)
    return {identity for table in tables for listed in table.values() for identity in listed}


def rehearsed(
    captioner: DenseCaptioner, images: list[DatasetDict], predicted: Container[str] = ()
) -> list[DatasetDict]:
    """Return the pictures with the model's own captions of their unlabelled parts added.

    People label only what they care about. From their labels alone a model would learn that
    nothing else is a region, and that every region has one of their few names. But where labels
    are a model's predictions, corrected, a region that they lack was deleted on purpose. That is
    so for the identities in `predicted`, and wherever a labelled box is this model's own.
    """
    subject_of = captioner.model.roi_heads.decoder.subject_of
    images, result, corrected = images[:MAX_REHEARSED], [], 0
    for image in tqdm(images, "Noting what the model knows", unit=" pictures"):
        boxes, phrases = regions_of(image)
        said = describe(captioner, image)
        if identity_of(image["file_name"]) in predicted or count_own_boxes(boxes, said.boxes):
            result.append(image)
            corrected += 1
            continue
        overlaps = pairwise_iou(said.boxes, boxes, 0).max(axis=1) > _SAME_PLACE
        # What it calls a labelled thing, the labels overrule in all of the picture.
        overruled = {subject_of(c) for c, o in zip(said.captions, overlaps, strict=True) if o}
        regions = [*zip(boxes, phrases, strict=True)] + [
            (box, caption)
            for box, caption in zip(said.boxes, said.captions, strict=True)
            if subject_of(caption) not in overruled
        ]
        result.append(image | {"annotations": [_annotation(*region) for region in regions]})
    # In such a table, a picture without any of the model's boxes has had them all deleted.
    return images if 2 * corrected > len(images) else result


def count_own_boxes(labelled: np.ndarray, predicted: np.ndarray) -> int:
    """Count the labelled boxes that are a model's own, as in a table from `predict --csv`."""
    return int((pairwise_iou(labelled, predicted, 0) > _SAME_BOX).any(axis=1).sum())


def describe(captioner: DenseCaptioner, image: DatasetDict, **options: Any) -> Description:
    """Describe a dataset's image in the frame of its labels, with its objects if it has any."""
    size, objects = (image["width"], image["height"]), None
    if "objects" in image:
        objects = Regions(image["objects"], image.get("object_names", []))
        objects = objects.select(cover_something(objects.boxes, size))
    return captioner.describe(read_picture(image["file_name"], size), objects=objects, **options)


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
