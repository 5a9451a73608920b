"""objects.json: a dataset's context objects, as a list of {image_id, bbox, score, label}."""

import json
import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ...errors import DenseCapError, first_line
from ...io.files import atomic_write, cache_folder, digest, is_writable
from ...io.jsonio import expecting, read_entries, to_box, to_id, to_number
from ...io.pictures import read_picture
from ...structures import ImageId, Regions, to_bbox, to_corners
from ..prepare.index import Entry, Index
from .origin import Origin, stamp_pictures

logger = logging.getLogger(__name__)

JOURNAL_FORMAT = 2
NO_OBJECTS = Regions(np.zeros((0, 4)), [])

# Maps a BGR picture to `Instances` with pred_boxes, scores and labels. Its repr must include its
# settings, because results are cached by that repr.
Detector = Callable[[np.ndarray], Any]


def objects_file(root: Path, to_write: bool = False) -> Path:
    """Return the path of a dataset's objects.json, which need not exist.

    It is in the dataset's folder `root`, or in the user's cache if `root` is read-only. A file in a
    read-only `root` is still used if the cache has none and `to_write` is off.
    """
    own, cached = root / "objects.json", cache_folder(root) / "objects.json"
    if is_writable(root) or (own.exists() and not cached.exists() and not to_write):
        return own
    return cached


def read_objects(file: Path) -> dict[ImageId, Regions]:
    """Read an objects.json.

    Returns:
        For each image id, `Regions` sorted by score, best first. The boxes (K, 4) are x1, y1, x2,
        y2 in pixels, and the phrases are the class labels, or "" where there is none.
    """
    rows = defaultdict(list)
    for number, entry in read_entries(file):
        with expecting(file, f"entry {number}", "like {image_id, bbox: [x, y, w, h], score}"):
            score, label = to_number(entry.get("score", 1)), entry.get("label")
            name = "" if label is None else sys.intern(str(label))
            rows[to_id(entry["image_id"])].append((score, to_box(entry["bbox"]), name))
    objects = {}
    for image_id, found in rows.items():
        _, boxes, names = zip(*sorted(found, key=lambda row: -row[0]), strict=True)
        objects[image_id] = Regions(to_corners(boxes), list(names))
    return objects


def detect_objects(
    index: Index, detector: Detector, file: Path, overwrite: bool = False, chosen: bool = False
) -> list[str]:
    """Run a detector on a dataset's pictures, and write the objects to `file`.

    An `Origin` is saved beside the file, to record the detector and the pictures. An existing file
    is left alone if it is up to date, or if it has no `Origin` because a user wrote or edited it.
    Each picture's result is appended at once to a journal in the dataset's cache, so a later run
    with the same detector only processes the pictures that are new, changed or were not reached.

    Args:
        index: The prepared dataset.
        detector: Maps a BGR picture (H, W, 3) to `Instances` with pred_boxes, scores and labels.
        file: The objects.json to write.
        overwrite: Whether to replace an existing file in any case. The journal is still reused.
        chosen: Whether the user asked for this detector explicitly. A file made that way is not
            replaced with the results of another detector that was not chosen.

    Returns:
        The paths of the pictures that could not be read, or on which the detector failed.
    """
    journal = index.folder.parent / f"objects-{digest(JOURNAL_FORMAT, detector)}.jsonl"
    with FileLock(journal.with_suffix(".lock")):
        origin = Origin.of(file)
        if file.exists() and not overwrite:
            if origin is None:
                return []
            if origin.detector == repr(detector):
                if not origin.outdated(index):
                    return []
                chosen |= origin.chosen
            elif origin.chosen and not chosen:
                return []
            logger.info("%s is of other pictures or another detector, so it is made anew.", file)

        stamps = stamp_pictures(index)
        images = {digest(i.id, stamps[str(i.id)]): (i, p) for i, p in index.with_pictures()}
        failed = _fill_journal(journal, images, detector)
        for image, _ in failed:
            del stamps[str(image.id)]
        with atomic_write(file) as result:
            lists = (
                json.dumps(found)[1:-1]
                for key, found in _read_journal(journal)
                if images.pop(key, None)
            )
            result.write(("[" + ",\n".join(filter(None, lists)) + "]\n").encode())
        Origin(repr(detector), chosen, stamps).save_beside(file)
    logger.info("Wrote %s", file)
    return [path for _, path in failed]


def _fill_journal(
    journal: Path, images: dict[str, tuple[Entry, str]], detector: Detector
) -> list[tuple[Entry, str]]:
    """Detect the objects of the images that the journal lacks, and return those that failed."""
    done = {key for key, _ in _read_journal(journal)} & images.keys()
    to_do, failed = [key for key in images if key not in done], []
    with journal.open("a") as out:
        out.write("\n")  # Ends a line that an interrupt cut short.
        for key in tqdm(to_do, "Detecting objects", len(images), initial=len(done), unit=" images"):
            if (objects := _detect(detector, *images[key])) is None:
                failed.append(images[key])
            else:
                print(json.dumps([key, objects]), file=out, flush=True)
    return failed


def _detect(detector: Detector, image: Entry, path: str) -> list[dict] | None:
    """Detect one picture's objects, or warn and return None if reading or detection fails."""
    try:
        bgr = read_picture(path, (image.width, image.height))
    except DenseCapError as error:
        logger.warning("Skipped: %s", error)
        return None
    try:
        found = detector(bgr)
    except (RuntimeError, ValueError) as error:
        logger.warning("Skipped: the detector failed on %s (%s).", path, first_line(error))
        return None
    rows = zip(found.pred_boxes, found.scores.tolist(), found.labels, strict=True)
    return [
        {"image_id": image.id, "bbox": to_bbox(box), "score": round(score, 4), "label": label}
        for box, score, label in rows
    ]


def _read_journal(journal: Path) -> Iterator[tuple[str, list[dict]]]:
    """Yield each picture's key and objects. Damaged lines are skipped, and so detected again."""
    if journal.exists():
        with journal.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):
                    match json.loads(line):
                        case [str(key), list(objects)]:
                            yield key, objects
