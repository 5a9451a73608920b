"""Scoring predictions files against a prepared dataset."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..data.prepare.index import Index
from ..errors import DenseCapError
from .predictions import read_predictions
from .protocols import Protocol
from .scoring import Score, Truth, score

logger = logging.getLogger(__name__)


def score_files(
    index: Index,
    files: Sequence[Path],
    split: str,
    protocol: Protocol,
    coco_only: bool = False,
    true_boxes: bool = False,
) -> list[Score]:
    """Score each predictions file on all images of a split. The pictures are not needed.

    Args:
        index: the prepared dataset.
        files: predictions files, in any layout that `read_predictions` reads.
        split: "train", "val" or "test".
        protocol: the scoring rules.
        coco_only: whether to score only the images that have a COCO id.
        true_boxes: whether the predictions are captions of the true boxes. See `score`.

    Returns:
        One score for each file. Images of unknown size are left out, with a warning.
    """
    images = [image for image in index.split(split) if image.coco_id or not coco_only]
    label = f"{split} (COCO's images)" if coco_only else split
    if index.refusal or not images:
        raise DenseCapError(index.refusal or f"{index.source.root} has no coco_id in {split}.")
    for note in index.notes:
        logger.info(note)
    if sizeless := [image for image in images if not image.width or not image.height]:
        problem = (
            f"{index.source.files[-1]} gives no size for {len(sizeless)} images, such as "
            f"{sizeless[0].file_name}, and their pictures cannot be read."
        )
        if len(sizeless) == len(images):
            raise DenseCapError(f"{problem} {index.picture_advice(sizeless[0])}")
        logger.warning("%s They are left out.", problem)
        images = [image for image in images if image.width and image.height]
    truths = [Truth(i.id, i.width, i.height, index.regions(i)) for i in images]
    paths = {image.id: path for image, path in index.with_pictures()}
    loaded = [read_predictions(file, index.images, split, paths) for file in files]
    scores = []
    for file, (predictions, settings) in zip(files, loaded, strict=True):
        if bare := sum(image.id not in predictions for image in images):
            logger.warning(
                "%s has nothing for %d of %d images. They count against recall.",
                file,
                bare,
                len(images),
            )
        scores.append(
            score(
                truths,
                predictions,
                protocol,
                split=label,
                all_phrases=index.phrases(),
                settings=settings,
                true_boxes=true_boxes,
            )
        )
    return scores
