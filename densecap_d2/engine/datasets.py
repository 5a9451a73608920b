"""Loading the images, the vocabulary and the context objects of a config's datasets."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..architectures import architecture_of
from ..data.catalog import DatasetDict, count_words, index_of, load_dataset, regions_of
from ..data.mapper import region_filter
from ..data.objects.coco import read_coco_objects
from ..data.objects.objects_file import NO_OBJECTS, detect_objects, objects_file, read_objects
from ..data.objects.origin import Origin
from ..data.prepare.index import Index
from ..data.registered import check_contents
from ..data.tally import Tally
from ..errors import DenseCapError, choose
from ..evaluation.protocols import PROTOCOLS
from ..io.identity import identity_of
from ..modeling.detectors import ObjectDetector
from ..structures import Corpus, ImageId, RegionFilter

logger = logging.getLogger(__name__)


def check_datasets(names: Iterable[str]) -> None:
    """Check the pictures and boxes of the datasets that were not prepared by this package."""
    for name in dict.fromkeys(names):
        images = load_dataset(name)
        if not index_of(name):
            check_contents(name, images)


def build_vocabulary(cfg: CfgNode) -> Any:
    """Have the config's decoder build its vocabulary from the training phrases."""
    keep, names = region_filter(cfg), cfg.DATASETS.TRAIN
    counts = sum((count_words(name, keep).words for name in names), Counter())
    if not counts:
        raise DenseCapError(
            f"{list(names)} leaves no words to learn. `densecap-d2 prepare` shows what is "
            "dropped; also check TOKENIZER and MAX_WORDS under INPUT.DENSECAP."
        )

    def phrases() -> Iterator[str]:
        for image in chain.from_iterable(map(load_dataset, names)):
            yield from keep(regions_of(image), image["width"], image["height"]).phrases

    return architecture_of(cfg).learn_vocabulary(cfg, Corpus(phrases, counts.copy))


def training_images(cfg: CfgNode) -> list[DatasetDict]:
    """Return the dataset dicts of all of DATASETS.TRAIN, with context objects if they are used.

    This may first run the object detector. If MODEL.DENSECAP.SOURCE_WEIGHTS has an entry for each
    dataset, each dict gets its dataset's position as "source_index".
    """
    images = []
    scored_apart = len(cfg.MODEL.DENSECAP.SOURCE_WEIGHTS) == len(cfg.DATASETS.TRAIN)
    for number, name in enumerate(cfg.DATASETS.TRAIN):
        _, empty, tally = count_words(name, region_filter(cfg))
        hint = " The rules are under INPUT.DENSECAP." * bool(tally.reasons)
        logger.info("Training on %s learns from %s.%s", name, tally, hint)
        skipped = empty if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS else ()
        kept = [i for i in with_objects(cfg, name, detect=True) if i["image_id"] not in skipped]
        images += [{**i, "source_index": number} for i in kept] if scored_apart else kept
        if cfg.INPUT.DENSECAP.EDGE_BOXES == "drop":
            _warn_of_edge_boxes(name, region_filter(cfg), kept[:1000])
    return images


def report_scored(cfg: CfgNode, name: str) -> None:
    """Log how many of the dataset's regions the config's protocol scores against."""
    protocol = choose("TEST.PROTOCOL", cfg.TEST.PROTOCOL, PROTOCOLS)
    keep, tally = protocol.ground_truth(()), Tally()
    for image in load_dataset(name, scored=True):
        tally.add(keep, regions_of(image), image["width"], image["height"])
    logger.info("Scoring %s by the protocol %s counts %s.", name, protocol.name, tally)


def _warn_of_edge_boxes(name: str, keep: RegionFilter, images: list[DatasetDict]) -> None:
    """Warn if dropping boxes at the picture's edge, as the papers do, loses over 20% of them."""
    dropping, clipping = (
        sum(len(rule(regions_of(i), i["width"], i["height"]).phrases) for i in images)
        for rule in (keep, replace(keep, edge_boxes="clip"))
    )
    if dropping < 0.8 * clipping:
        logger.warning(
            "About %.0f%% of the regions of %s reach a picture's edge, and so are learned as "
            "background. To keep them, set INPUT.DENSECAP.EDGE_BOXES clip.",
            *(100 * (1 - dropping / clipping), name),
        )


def with_objects(cfg: CfgNode, name: str, detect: bool = False) -> list[DatasetDict]:
    """Return a dataset's dicts, with their context objects if the model uses any.

    Args:
        cfg: the model's config.
        name: a registered dataset.
        detect: whether to run the detector first, to write or update the dataset's objects.json.

    Returns:
        The dataset dicts. Those with stored objects have "objects", boxes (K, 4) in original
        pixels, and "object_names" unless the boxes are COCO's. For the others, the model runs its
        own detector, which sees the resized picture and not the original.
    """
    images, index = load_dataset(name), index_of(name)
    uses_objects = architecture_of(cfg).reads_objects(cfg)
    if cfg.INPUT.DENSECAP.COCO_OBJECTS:
        if not uses_objects or cfg.MODEL.DENSECAP.CONTEXT.ORDER == "confidence":
            raise DenseCapError(
                "INPUT.DENSECAP.COCO_OBJECTS needs a context source that reads objects, in "
                "location or area order: true boxes have no confidence."
            )
        return _with_coco_objects(images, name, tuple(map(Path, cfg.INPUT.DENSECAP.COCO_OBJECTS)))
    # An open-vocabulary detector runs on every picture anyway.
    if not uses_objects or index is None or cfg.MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY:
        return images
    file = objects_file(index.source.root)
    if detect and cfg.MODEL.DENSECAP.DETECTOR.NAME:
        detector = ObjectDetector.from_config(cfg)
        detect_objects(index, detector, file, quiet=not comm.is_main_process())
    if not file.exists():
        return images
    stale = _stale_images(cfg, index, file)
    objects = _read_objects(file, identity_of(file))
    bare = sum(image["image_id"] not in objects for image in images)
    logger.info(
        "%s takes its objects from %s; %d of %d images have none.", name, file, bare, len(images)
    )
    if bare > len(images) / 5:
        logger.warning("If %s is out of date, run `densecap-d2 detect-objects --overwrite`.", file)

    def given(image: DatasetDict) -> DatasetDict:
        boxes, names = objects.get(image["image_id"], NO_OBJECTS)
        return {**image, "objects": boxes, "object_names": names}

    return [image if image["image_id"] in stale else given(image) for image in images]


def _stale_images(cfg: CfgNode, index: Index, file: Path) -> set[ImageId]:
    """Return the ids of the images whose objects in `file` are out of date, and warn of them.

    A file with no record of its origin, such as one that a user wrote, counts as up to date.
    """
    if (origin := Origin.of(file)) is None:
        return set()
    detector = ObjectDetector.from_config(cfg)
    fix = "To make it anew, run `densecap-d2 detect-objects` with this run's --config-file."
    if detector.name and origin.detector != repr(detector):
        use = "It is used, as you made it yourself" if origin.chosen else "It is not used"
        logger.warning(
            "%s was made by %s, but this model has %s. %s. %s",
            *(file, origin.detector, detector, use, fix),
        )
        if not origin.chosen:
            return {image.id for image in index.images}
    if stale := origin.outdated(index):
        logger.warning(
            "%s is out of date for %d new or changed pictures, and is not used for those. %s",
            *(file, len(stale), fix),
        )
    return stale


@lru_cache(maxsize=1)
def _read_objects(file: Path, identity: str) -> dict:
    """Read an objects.json. `identity`, its content hash, serves only as part of the cache key."""
    return read_objects(file)


_read_coco_objects = lru_cache(maxsize=1)(read_coco_objects)


def _with_coco_objects(
    images: list[DatasetDict], name: str, files: tuple[Path, ...]
) -> list[DatasetDict]:
    objects = _read_coco_objects(files)
    if absent := [image["image_id"] for image in images if image.get("coco_id") not in objects]:
        raise DenseCapError(
            f"{len(absent)} images of {name}, such as {absent[0]}, have no coco_id that is in "
            f"{', '.join(map(str, files))}. Use the vg_coco datasets, and list COCO's train and "
            "val files in INPUT.DENSECAP.COCO_OBJECTS."
        )
    return [
        {**i, "objects": objects[i["coco_id"]] * ([i["width"], i["height"]] * 2)} for i in images
    ]
