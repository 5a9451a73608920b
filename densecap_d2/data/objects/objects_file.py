"""objects.json: a dataset's context objects, as a list of {image_id, bbox, score, label}."""

import json
import logging
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from ...errors import DenseCapError, first_line, is_out_of_memory
from ...io.files import atomic_write, cache_folder, digest, is_writable
from ...io.jsonio import expecting, read_entries, to_box, to_id, to_number
from ...io.pictures import read_picture
from ...structures import ImageId, Regions, to_bbox, to_corners
from ..prepare.index import Entry, Index
from .origin import Origin, stamp_pictures

logger = logging.getLogger(__name__)

JOURNAL_FORMAT = 2
_SHARDS = 128  # The most processes that can detect at once.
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
    index: Index,
    detector: Detector,
    file: Path,
    overwrite: bool = False,
    chosen: bool = False,
    quiet: bool = False,
) -> list[str]:
    """Run a detector on a dataset's pictures, and write the objects to `file`.

    An `Origin` is saved beside the file, to record the detector and the pictures. An existing file
    is left alone if it is up to date, or if it has no `Origin` because a user wrote or edited it.
    Each picture's result is appended at once to a journal in the dataset's cache, so a later run
    with the same detector only processes the pictures that are new, changed or were not reached.
    Processes that call this at the same time share the pictures out among themselves.

    Args:
        index: The prepared dataset.
        detector: Maps a BGR picture (H, W, 3) to `Instances` with pred_boxes, scores and labels.
        file: The objects.json to write.
        overwrite: Whether to replace an existing file in any case. The journal is still reused.
        chosen: Whether the user asked for this detector explicitly. A file made that way is not
            replaced with the results of another detector that was not chosen.
        quiet: Whether to hide the progress bar.

    Returns:
        The paths of the pictures that could not be read. Any failure of the detector is raised.
    """
    name = f"objects-{digest(JOURNAL_FORMAT, detector)}"
    folder = index.folder.parent
    lock = FileLock(folder / f"{name}.lock")
    with lock:
        if not (overwrite or _is_wanted(index, detector, file, chosen)):
            return []
    if file.exists() and not overwrite:
        logger.info("%s is of other pictures or another detector, so it is made anew.", file)
    stamps = stamp_pictures(index)
    images = {digest(i.id, stamps[str(i.id)]): (i, p) for i, p in index.with_pictures()}
    _fill_journals(folder, name, images, detector, quiet)

    with lock:
        # Another process may have written the file by now.
        if not (overwrite or _is_wanted(index, detector, file, chosen)):
            return []
        journals = _read_journals(folder, name)
        lists = {key: json.dumps(found)[1:-1] for key, found in journals if key in images}
        failed = [images[key] for key in images if key not in lists]
        for image, _ in failed:
            del stamps[str(image.id)]
        if not overwrite and (earlier := Origin.of(file)) and earlier.detector == repr(detector):
            chosen |= earlier.chosen
        with atomic_write(file) as result:
            result.write(("[" + ",\n".join(filter(None, map(lists.get, images))) + "]\n").encode())
        Origin(repr(detector), chosen, stamps).save_beside(file)
    logger.info("Wrote %s", file)
    return [path for _, path in failed]


def _is_wanted(index: Index, detector: Detector, file: Path, chosen: bool) -> bool:
    """Tell whether `file` is missing, or is out of date and may be replaced."""
    if (origin := Origin.of(file)) is None:
        return not file.exists()
    if origin.detector == repr(detector):
        return bool(origin.outdated(index))
    return chosen or not origin.chosen


def _fill_journals(
    folder: Path, name: str, images: dict[str, tuple[Entry, str]], detector: Detector, quiet: bool
) -> None:
    """Detect the objects of the images that no journal has.

    The images are split into shards, each with a journal and a lock. A process first takes the
    shards that are free, and then waits for the others, whose owners may have failed to finish.
    """
    done, keys = {key for key, _ in _read_journals(folder, name)}, list(images)
    size = max(math.ceil(len(keys) / _SHARDS), 1)
    shards = {
        f"{name}-{start // size}": to_do
        for start in range(0, len(keys), size)
        if (to_do := [key for key in keys[start : start + size] if key not in done])
    }
    counts = {"total": len(keys), "initial": len(done & images.keys()), "unit": " images"}
    with tqdm(desc="Detecting objects", disable=quiet, **counts) as bar:

        def fill(shard: str, waits: bool) -> None:
            journal = folder / f"{shard}.jsonl"
            with FileLock(folder / f"{shard}.lock", blocking=waits), journal.open("a") as out:
                finished = {key for key, _ in _read_journal(journal)}
                out.write("\n")  # Ends a line that an interrupt cut short.
                for key in shards[shard]:
                    found = None if key in finished else _detect(detector, *images[key])
                    if found is not None:
                        print(json.dumps([key, found]), file=out, flush=True)
                    bar.update(not waits)

        taken = []
        for shard, to_do in shards.items():
            try:
                fill(shard, waits=False)
            except Timeout:
                taken.append(shard)
                bar.update(len(to_do))
        for shard in taken:
            fill(shard, waits=True)


def _detect(detector: Detector, image: Entry, path: str) -> list[dict] | None:
    """Detect one picture's objects, or warn and return None if the picture cannot be read."""
    try:
        bgr = read_picture(path, (image.width, image.height))
    except DenseCapError as error:
        logger.warning("Skipped: %s", error)
        return None
    try:
        found = detector(bgr)
    except (MemoryError, RuntimeError, ValueError) as error:
        fix = (
            "Free some memory, or lower MODEL.DENSECAP.DETECTOR.MIN_SIZE and MAX_SIZE"
            if is_out_of_memory(error)
            else "Check the device and MODEL.DENSECAP.DETECTOR"
        )
        raise DenseCapError(
            f"The detector {detector} failed on {path} ({first_line(error)}). {fix}, and run "
            "this again. Its results so far are kept."
        ) from error
    rows = zip(found.pred_boxes, found.scores.tolist(), found.labels, strict=True)
    return [
        {"image_id": image.id, "bbox": to_bbox(box), "score": round(score, 4), "label": label}
        for box, score, label in rows
    ]


def _read_journals(folder: Path, name: str) -> Iterator[tuple[str, list[dict]]]:
    return chain.from_iterable(map(_read_journal, sorted(folder.glob(f"{name}*.jsonl"))))


def _read_journal(journal: Path) -> Iterator[tuple[str, list[dict]]]:
    """Yield each picture's key and objects. Damaged lines are skipped, and so detected again."""
    with journal.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                match json.loads(line):
                    case [str(key), list(objects)]:
                        yield key, objects
