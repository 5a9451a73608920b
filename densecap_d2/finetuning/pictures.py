"""Splitting the user's pictures into training and held-out sets, and adding pseudo-labels."""

import logging
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from tqdm import tqdm

from ..data.catalog import DatasetDict, index_of, regions_of, register_densecap_dataset
from ..data.formats import TABLE
from ..data.mapper import region_filter
from ..data.prepare.copies import group_copies
from ..data.prepare.drawn_splits import History, draw_splits
from ..data.prepare.finder import Mention, locate_pictures
from ..data.prepare.index import Index
from ..data.prepare.own_table import predicted_names
from ..data.prepare.report import Report
from ..data.records import SPLITS
from ..engine.datasets import with_objects
from ..errors import DenseCapError
from ..evaluation.matching import pairwise_iou
from ..inference.box_faults import cover_something
from ..inference.captioner import DenseCaptioner
from ..inference.result import Description
from ..io.files import digest
from ..io.identity import identity_of, identity_or_none
from ..io.pictures import read_picture
from ..structures import Regions

logger = logging.getLogger(__name__)

# The most pictures to score from each of val and test. More would take longer than the training.
MAX_HELD_OUT = 200
MAX_REHEARSED = 500
_SAME_PLACE = 0.3  # Above this IoU, a predicted box counts as showing a labelled thing.
_SAME_BOX = 0.99  # Above this IoU, a labelled box counts as a copy of a predicted one.
_SOURCE = "finetune_data"


class Pictures(NamedTuple):
    train: list[DatasetDict]
    val: list[DatasetDict]
    test: list[DatasetDict]


def open_data(path: str, image_root: str | None, caption_field: str | None) -> Index:
    """Register the user's dataset, in place of any from an earlier call, and return its index."""
    for split in SPLITS:
        _forget(f"{_SOURCE}_{split}")
    register_densecap_dataset(_SOURCE, path, image_root, caption_field)
    index = index_of(f"{_SOURCE}_train")
    assert index
    return index


def split_pictures(cfg: CfgNode, index: Index) -> Pictures:
    """Divide the labelled pictures by the dataset's own splits.

    If it has no val or test pictures, those are drawn from the training pictures. Val and test are
    each cut to MAX_HELD_OUT pictures. This may run the object detector.
    """
    present = {image.split for image, _ in index.with_pictures()} | {"train"}
    train, val, test = (
        _labelled(cfg, _shuffled(with_objects(cfg, f"{_SOURCE}_{split}", detect=True)))
        if split in present
        else []
        for split in SPLITS
    )
    if val or test:
        train, val, test = _without_leaks(Pictures(train, val, test))
    if not (val or test):
        train, val, test = _without_leaks(_drawn(index, train))
    if not (train and val + test):
        raise DenseCapError(
            f"{index.source.root} has too few labelled pictures: {len(train)} to learn from, and "
            f"{len(val + test)} to hold out. Label twenty or more different ones, with phrases of "
            f"at most {cfg.INPUT.DENSECAP.MAX_WORDS} words, or raise INPUT.DENSECAP.MAX_WORDS. "
            "`densecap-d2 prepare` shows which regions are dropped, and why."
        )
    return Pictures(train, val[:MAX_HELD_OUT], test[:MAX_HELD_OUT])


def _drawn(index: Index, images: list[DatasetDict]) -> Pictures:
    """Divide the images as a dataset without splits is, so that each stays as others are added."""
    paths = {image["image_id"]: image["file_name"] for image in images}
    entries = [entry for entry in index.images if entry.id in paths]
    history = History(f"finetune {index.source.root}")
    splits = draw_splits(entries, paths, ("val", "test"), history, Report(), MAX_HELD_OUT)
    return Pictures(*([i for i in images if splits[i["image_id"]] == split] for split in SPLITS))


def _without_leaks(given: Pictures) -> Pictures:
    """Move held-out copies of training pictures to train, and drop duplicates among the rest."""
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
    return Pictures(train, list(val.values()), list(test.values()))


def predicted_pictures(index: Index) -> set[str]:
    """Return the content hashes of the pictures whose boxes a `predict --csv` table predicted."""
    tables = index.source.labels if index.source.format == TABLE else []
    mentions = [
        Mention(name, origin, None)
        for origin, table in enumerate(tables)
        for name in predicted_names(table)
    ]
    found, _ = locate_pictures(index.source, mentions)
    return {identity for f in found if f.path and (identity := identity_or_none(f.path))}


def rehearsed(
    captioner: DenseCaptioner, images: list[DatasetDict], predicted: Container[str] = ()
) -> list[DatasetDict]:
    """Add the model's own predictions to the pictures' labels, so that it does not forget them.

    People label only the things that they care about. From such labels alone, a model would learn
    that nothing else is a region, and that every region has one of their few names.

    Nothing is added to a picture whose labels are corrected predictions, because a region that is
    missing there was deleted on purpose. A picture counts as such if it is in `predicted`, or if
    one of its labelled boxes is a copy of a predicted box.

    Args:
        captioner: the model before fine-tuning.
        images: the training pictures' dataset dicts. Only the first MAX_REHEARSED are used.
        predicted: the result of `predicted_pictures`.

    Returns:
        A dataset dict for each picture that was used. The given dicts are not changed.
    """
    subject_of = captioner.model.decoder.subject_of
    images, result, corrected = images[:MAX_REHEARSED], [], 0
    for image in tqdm(images, "Noting what the model knows", unit=" pictures"):
        boxes, phrases = regions_of(image)
        said = describe(captioner, image)
        if identity_of(image["file_name"]) in predicted or count_own_boxes(boxes, said.boxes):
            result.append(image)
            corrected += 1
            continue
        overlaps = pairwise_iou(said.boxes, boxes, 0).max(axis=1) > _SAME_PLACE
        # If a prediction overlaps a label, the user has named that thing. Drop every prediction in
        # the picture that has the same subject, so that none contradicts the label.
        overruled = {subject_of(c) for c, o in zip(said.captions, overlaps, strict=True) if o}
        regions = [*zip(boxes, phrases, strict=True)] + [
            (box, caption)
            for box, caption in zip(said.boxes, said.captions, strict=True)
            if subject_of(caption) not in overruled
        ]
        result.append(image | {"annotations": [_annotation(*region) for region in regions]})
    # If most pictures have corrected predictions, assume that all do, and that in the others the
    # user deleted every predicted box.
    return images if 2 * corrected > len(images) else result


def count_own_boxes(labelled: np.ndarray, predicted: np.ndarray) -> int:
    """Count the `labelled` boxes (R, 4) that are near-exact copies of `predicted` boxes (P, 4)."""
    return int((pairwise_iou(labelled, predicted, 0) > _SAME_BOX).any(axis=1).sum())


def describe(captioner: DenseCaptioner, image: DatasetDict, **options: Any) -> Description:
    """Describe a dataset dict's picture at the size of its labels, using any stored objects.

    `options` are passed on to `DenseCaptioner.describe`.
    """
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
    """Sort the images by a hash of their ids, which gives the same shuffle in every run."""
    return sorted(images, key=lambda image: digest("finetune", image["image_id"]))


def _labelled(cfg: CfgNode, images: list[DatasetDict]) -> list[DatasetDict]:
    keep = region_filter(cfg)
    return [i for i in images if keep(regions_of(i), i["width"], i["height"]).phrases]


def _annotation(box: np.ndarray, caption: str) -> dict[str, Any]:
    return {"bbox": box.tolist(), "bbox_mode": BoxMode.XYXY_ABS, "caption": caption}
