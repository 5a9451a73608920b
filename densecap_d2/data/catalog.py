"""Datasets in Detectron2's catalog. Importing this module registers Visual Genome."""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..config import NO_DATA
from ..errors import DenseCapError
from ..io.files import digest, write_json
from ..structures import TOKENIZERS, ImageId, RegionFilter
from .dataset_dicts import Annotations, DatasetDict, regions_of
from .prepare.index import Index, open_index
from .prepare.source import Source, find_source, visual_genome_source
from .prepare.splits import compare_with_published
from .records import SPLITS
from .registered import checked_records
from .tally import Tally

logger = logging.getLogger(__name__)


def register_densecap_dataset(
    name: str,
    path: str | os.PathLike,
    image_root: str | os.PathLike | None = None,
    caption_field: str | None = None,
) -> None:
    """Register a dataset's three splits in Detectron2's catalog. It is read on first use.

    Args:
        name: the splits are called `name`_train, `name`_val and `name`_test.
        path: the dataset's folder, or its file of labels.
        image_root: the pictures' folder, if they are not found from the labels (`--images`).
        caption_field: the key, column or attribute that holds the captions (`--caption-field`).
    """
    path = Path(path).expanduser().absolute()
    image_root = image_root and Path(image_root).expanduser().absolute()
    _register(name, partial(find_source, path, image_root, caption_field=caption_field))


def index_of(name: str) -> Index | None:
    """Return the index of the dataset that a registered split belongs to, building it if needed.

    Return None if the split was put in Detectron2's catalog by other code than this module.
    """
    opener = MetadataCatalog.get(name).get("open_index")
    return opener() if opener else None


def load_dataset(name: str, scored: bool = False) -> list[DatasetDict]:
    """Return a registered dataset's dicts. Those that a user's own function gives are checked.

    `scored` says that the dataset will be scored, and so may list each picture only once.
    """
    if name == NO_DATA:
        raise DenseCapError(
            "The config names no dataset. Pass --data DIR, or call register_densecap_dataset and "
            "set DATASETS.TRAIN."
        )
    if name not in DatasetCatalog:
        raise DenseCapError(
            f"The dataset {name!r} is not registered. Use one such as vg_v1.2_train, pass "
            "--data DIR, or call register_densecap_dataset."
        )
    images = DatasetCatalog.get(name)
    return images if index_of(name) else checked_records(name, images, scored)


class Census(NamedTuple):
    """Statistics of a dataset after a `RegionFilter` is applied."""

    words: Counter[str]  # The count of each word in the kept regions.
    empty: set[ImageId]  # The ids of the images that have no region left.
    tally: Tally


def count_words(name: str, keep: RegionFilter) -> Census:
    """Count the words and regions that `keep` retains in the registered split `name`.

    The result is cached in the index's folder, if the dataset has an index.
    """
    index = index_of(name)
    split = MetadataCatalog.get(name).get("split"), MetadataCatalog.get(name).get("coco_only")
    file = index and index.folder / f"words-{digest(split, keep, Census._fields)}.json"
    if file and file.exists():
        try:
            counts, empty, tally = json.loads(file.read_bytes())
            words = Counter({word: int(count) for word, count in counts.items()})
            return Census(words, set(empty), Tally(**tally))
        except (OSError, ValueError, TypeError, AttributeError):
            logger.warning("%s is damaged, so the words are counted again.", file)
    census = _count_words(load_dataset(name), keep)
    if file:
        try:
            write_json(file, [census.words, list(census.empty), asdict(census.tally)])
        except OSError as error:
            logger.warning("The word counts are not kept in %s: %s.", file, error.strerror)
    return census


def _count_words(images: Iterable[DatasetDict], keep: RegionFilter) -> Census:
    counts, empty, tally = Counter[str](), set(), Tally()
    for image in images:
        phrases = tally.add(keep, regions_of(image), image["width"], image["height"]).phrases
        counts.update(TOKENIZERS[keep.tokenizer](" ".join(phrases)))
        if not phrases:
            empty.add(image["image_id"])
    return Census(counts, empty, tally)


def _register(name: str, find: Callable[[], Source], coco_only: bool = False) -> None:
    @cache
    def opener() -> Index:
        index = open_index(find())
        logger.info(index.summary())
        if index.refusal:
            raise DenseCapError(index.refusal)
        return index

    for split in SPLITS:
        DatasetCatalog.register(f"{name}_{split}", partial(_load, name, split))
        MetadataCatalog.get(f"{name}_{split}").set(
            open_index=opener, split=split, coco_only=coco_only, thing_classes=["region"]
        )


def _load(name: str, split: str) -> list[DatasetDict]:
    metadata = MetadataCatalog.get(f"{name}_{split}")
    index: Index = metadata.open_index()
    listed = {image.id for image in index.split(split) if image.coco_id or not metadata.coco_only}
    images = [
        {
            "file_name": path,
            "image_id": image.id,
            "width": image.width,
            "height": image.height,
            "coco_id": image.coco_id,
            "annotations": Annotations(str(index.folder), image.start, image.end),
        }
        for image, path in index.with_pictures()
        if image.id in listed
    ]
    if not images:
        raise DenseCapError(
            f"{index.source.root}: no image of {metadata.name} has a readable picture. "
            f"{index.picture_advice(index.split(split)[0])}"
        )
    if missing := len(listed) - len(images):
        logger.warning(
            "%s leaves out %d images without a readable picture.", metadata.name, missing
        )
    if difference := compare_with_published(name, split, len(images)):
        logger.warning(difference)
    return images


MetadataCatalog.get(NO_DATA).set(thing_classes=["region"])
_register("vg_v1.0", partial(visual_genome_source, "1.0"))
_register("vg_v1.2", partial(visual_genome_source, "1.2"))
_register("vg_coco", partial(visual_genome_source, "1.2"), coco_only=True)
