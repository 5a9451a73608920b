"""Assigning the rows of a predictions file to a dataset's images, in original pixels."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..data.prepare.identity import id_from_name
from ..data.prepare.namesakes import could_have_moved
from ..data.records import Entry, check_caption, check_region_count
from ..errors import DenseCapError
from ..structures import ImageId, to_corners
from .florence import FRACTIONS, holds_florence_results, read_florence_rows
from .pictures import PictureCheck
from .results import Row, read_rows
from .scoring import Predicted

logger = logging.getLogger(__name__)


def read_predictions(
    file: Path, images: Sequence[Entry], split: str, paths: Mapping[ImageId, str] | None = None
) -> tuple[dict[ImageId, Predicted], dict[str, Any]]:
    """Read a predictions file, and keep the predictions for one split's images.

    Args:
        file: the predictions, in any layout of results.py or florence.py.
        images: the dataset's images, of all splits.
        split: the split to keep. Predictions for other images are ignored, with a warning.
        paths: the images' pictures by id, against which the predictions are checked.

    Returns:
        The predictions by image id, in original pixels, and the settings that they were made with,
        which are empty if unknown.
    """
    rows, settings = (
        (read_florence_rows(file), {}) if holds_florence_results(file) else read_rows(file)
    )
    check = PictureCheck(file, paths or {})
    grouped = check.apply(_group(file, check.noting(_ranked(file, rows, settings)), images, split))
    predictions = {image.id: _in_original_pixels(rows, image) for image, rows in grouped.items()}
    _check_frame(file, [(image, predictions[image.id].boxes) for image in grouped])
    return predictions, settings


def _ranked(file: Path, rows: Iterable[Row], settings: dict[str, Any]) -> Iterator[Row]:
    """Yield the rows. Rank unscored rows in file order, and record that in `settings`."""
    scored = set()
    for number, row in enumerate(rows, 1):
        scored.add(row.score is not None)
        if len(scored) > 1:
            raise DenseCapError(
                f"{file}: only some predictions have a score, and number {number} differs from "
                "those before it. Give all of them one, or none."
            )
        yield row._replace(score=-number) if row.score is None else row
    if scored == {False}:
        settings["ranking"] = "file order"
        logger.warning("%s has no scores, so its predictions are ranked in file order.", file)


def _endings(path: str) -> list[str]:
    """Return the path's last part, its last two, and so on."""
    parts = PurePosixPath(unicodedata.normalize("NFC", path.replace("\\", "/"))).parts
    return ["/".join(parts[-count:]) for count in range(1, min(len(parts), 64) + 1)]


def _group(
    file: Path, rows: Iterable[Row], images: Sequence[Entry], split: str
) -> dict[Entry, list[Row]]:
    """Group the rows by the split's images, and warn of the rows for any other image.

    A row belongs to the only image whose path ends like the row's file name, or else to the image
    with the row's id.
    """
    # An alias is another id of an image, such as the one in its split's own label file. It is used
    # only if exactly one image of this split has it.
    aliases = [
        (alias, image) for image in images if image.split == split for alias in image.aliases
    ]
    uses = Counter(alias for alias, _ in aliases)
    by_id = {image.id: image for image in images if image.split != split}
    by_id |= {alias: image for alias, image in aliases if uses[alias] == 1}
    by_id |= {image.id: image for image in images if image.split == split}
    by_ending = defaultdict(list)
    for listed in images:
        for ending in _endings(listed.file_name):
            by_ending[ending].append(listed)

    @cache
    def find(image_id: ImageId | None, file_name: str) -> tuple[ImageId, Entry | None]:
        endings = _endings(file_name)
        stem = id_from_name(endings[0][:255] if endings else "?")
        image_id = stem if image_id is None else image_id
        named = (found[0] for ending in endings if len(found := by_ending.get(ending, [])) == 1)
        image = next(named, None) or by_id.get(image_id)
        # A matching id that is not just the file's stem identifies the image, regardless of
        # folders.
        if image is None or image.id == image_id != stem:
            return image_id, image
        if _are_namesakes(file_name, image.file_name):
            return file_name, None
        return image_id, image

    grouped: dict[Entry, list[Row]] = defaultdict(list)
    unknown, elsewhere = set[str](), set[str]()
    for row in rows:
        image_id, image = find(row.image_id, row.file_name)
        if image is None:
            unknown.add(str(image_id))
        elif image.split != split:
            elsewhere.add(str(image_id))
        else:
            (own := grouped[image]).append(row)
            check_region_count(file, image.id, len(own))
            check_caption(file, image.id, row.caption)

    for image, own in grouped.items():
        others = _other_pictures(file, image, {row.file_name for row in own})
        own[:] = [row for row in own if row.file_name not in others]
        unknown |= others

    strays = {"the dataset does not have": unknown, f"are not in the split {split!r}": elsewhere}
    found = [
        f"{len(ids)} images that {why} (such as {min(ids)})" for why, ids in strays.items() if ids
    ]
    if found and not grouped:
        raise DenseCapError(
            f"{file} has predictions only for {' and '.join(found)}. Check the dataset and --split."
        )
    if found:
        logger.warning("%s: ignoring the predictions for %s.", file, " and ".join(found))
    return grouped


def _are_namesakes(predicted: str, labelled: str) -> bool:
    """Tell whether two paths' folders mark them as different pictures, as 2023/ and 2024/ do."""
    one, other = (PurePosixPath(path.replace("\\", "/")) for path in (predicted, labelled))
    # Of an absolute path, compare only the last folder. The ones above it vary between machines.
    folders = other.parent.parts[-1:] if other.is_absolute() else other.parent.parts
    return not (
        could_have_moved(str(other), one.parent.parts) or could_have_moved(str(one), folders)
    )


def _other_pictures(file: Path, image: Entry, names: set[str]) -> set[str]:
    """Return those `names` that were matched to `image` but are really other pictures.

    These are all but the name that shares the longest ending with the image's path. A tie is an
    error.
    """
    own = set(_endings(image.file_name))
    fits = {name: len(own.intersection(_endings(name))) for name in sorted(names) if name}
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise DenseCapError(
            f"{file} has predictions for {best[0]} and for {best[1]}, and either could be the "
            f"dataset's {image.file_name}. Describe only the dataset's pictures."
        )
    return fits.keys() - best


def _in_original_pixels(rows: list[Row], image: Entry) -> Predicted:
    boxes = to_corners([row.box for row in rows])
    boxes[[row.frame is FRACTIONS for row in rows]] *= [image.width, image.height] * 2
    if (frame := rows[0].frame) and frame is not FRACTIONS:
        side = max(image.width, image.height)
        boxes = (boxes - frame.origin) * side / frame.long_side + frame.origin
    scores = np.array([row.score for row in rows], dtype=float)
    return Predicted(boxes, scores, [row.caption for row in rows])


def _check_frame(file: Path, images: list[tuple[Entry, np.ndarray]]) -> None:
    """Raise if the boxes look normalised to 0..1, or if many lie outside their images."""
    if not images:
        return
    boxes = np.concatenate([boxes for _, boxes in images])
    sizes = np.concatenate([np.tile([i.width, i.height], (len(b), 1)) for i, b in images])
    outside = ((boxes[:, :2] + boxes[:, 2:]) / 2 > sizes).any(axis=1)
    if boxes.max() <= 2 < sizes.min():
        cause = "its boxes look normalised to 0..1"
    elif outside.sum() >= 5 and outside.mean() > 0.1:
        cause = f"{outside.mean():.0%} of its boxes have their centre outside the image"
    else:
        return
    raise DenseCapError(
        f"{file}: {cause}, so they seem to be in another frame. "
        "Write each bbox as x, y, width, height in the original image's pixels."
    )
