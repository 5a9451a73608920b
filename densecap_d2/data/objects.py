"""objects.json: a dataset's context objects, as a list of {image_id, bbox, score, label}."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ..files import atomic_write, cache_folder, digest, is_writable
from ..structures import ImageId, to_bbox, to_corners
from .index import Index
from .jsonio import expecting, read_entries, to_box, to_id, to_number
from .pictures import read_picture

logger = logging.getLogger(__name__)

JOURNAL_FORMAT = 1

# From a BGR picture to `Instances` with pred_boxes, scores and labels. Its repr names its settings.
Detector = Callable[[np.ndarray], Any]


def objects_file(root: Path, to_write: bool = False) -> Path:
    """In the dataset's folder. For a read-only folder, one written to the cache comes first."""
    own, cached = root / "objects.json", cache_folder(root) / "objects.json"
    if is_writable(root) or (own.exists() and not cached.exists() and not to_write):
        return own
    return cached


def read_objects(file: Path) -> dict[ImageId, np.ndarray]:
    """Each image's boxes (K, 4) as x1, y1, x2, y2, by falling score."""
    rows = defaultdict(list)
    for number, entry in read_entries(file):
        with expecting(file, f"entry {number}", "like {image_id, bbox: [x, y, w, h], score}"):
            score = to_number(entry.get("score", 1))
            rows[to_id(entry["image_id"])].append((score, to_box(entry["bbox"])))
    return {
        image_id: to_corners([box for _, box in sorted(found, key=lambda row: -row[0])])
        for image_id, found in rows.items()
    }


def detect_objects(index: Index, detector: Detector, file: Path, overwrite: bool = False) -> None:
    """Write the objects of every image to `file`, unless it exists.

    Each image's result goes to a journal at once. A later run with the same detector does only the
    pictures that are new, changed or were not reached.
    """
    journal = cache_folder(index.source.root) / f"objects-{digest(JOURNAL_FORMAT, detector)}.jsonl"
    with FileLock(journal.with_suffix(".lock")):
        if file.exists() and not overwrite:
            return
        images = {
            digest(image.id, image.width, image.height, Path(path).stat().st_mtime_ns): (
                image,
                path,
            )
            for image, path in index.with_pictures()
        }
        done = {key for key, _ in _read_journal(journal)} & images.keys()
        to_do = [(key, *images[key]) for key in images if key not in done]
        with journal.open("a") as out:
            out.write("\n")  # Ends a line that an interrupt cut short.
            bar = tqdm(to_do, "Detecting objects", len(images), initial=len(done), unit=" images")
            for key, image, path in bar:
                found = detector(read_picture(path, (image.width, image.height)))
                rows = zip(found.pred_boxes, found.scores.tolist(), found.labels, strict=True)
                objects = [
                    {
                        "image_id": image.id,
                        "bbox": to_bbox(box),
                        "score": round(p, 4),
                        "label": label,
                    }
                    for box, p, label in rows
                ]
                print(json.dumps([key, objects]), file=out, flush=True)

        with atomic_write(file) as result:
            lists = (
                json.dumps(found)[1:-1]
                for key, found in _read_journal(journal)
                if images.pop(key, None)
            )
            result.write(("[" + ",\n".join(filter(None, lists)) + "]\n").encode())
    logger.info("Wrote %s", file)


def _read_journal(journal: Path) -> Iterator[tuple[str, list[dict]]]:
    if journal.exists():
        with journal.open() as lines:
            for line in lines:
                try:
                    yield json.loads(line)
                except ValueError:
                    continue
