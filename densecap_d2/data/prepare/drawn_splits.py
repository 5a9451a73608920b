"""Drawing held-out splits at random, so that a picture keeps its split as others are added.

A hash of a picture's name decides its split, which therefore does not depend on the other pictures.
The exceptions are a split that would be too small or too large, and copies of a picture. So that
those stay too, a picture keeps the split that it had before. The dataset's index knows that
wherever the dataset is moved, and a note in the user's cache knows it once the index is deleted.
"""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from ...io.files import digest
from ...io.jsonio import to_id
from ...io.notes import recall, remember
from ...structures import ImageId
from ..records import SPLITS, Entry
from .copies import group_copies
from .report import Report

SEED = 0
MAX_HELD_OUT = 5000
DRAWN = f"drawn with seed {SEED}."  # An index with a note that ends so has drawn splits.
_NOTE_FORMAT = 1


class History:
    """Holds the split that each picture of a dataset was drawn into, even if it has left since."""

    def __init__(self, dataset: str, indexed: Iterable[Entry] = ()) -> None:
        """Read the note that is kept under the name `dataset`.

        `indexed` are the images of earlier indexes, which prevail. Of two with one name, the last
        counts.
        """
        self._subject = "drawn splits", _NOTE_FORMAT, dataset
        # Each file name's image id and split.
        self._drawn: dict[str, Sequence] = json.loads(recall(self._subject) or "{}")
        self._drawn |= {image.file_name: (image.id, image.split) for image in indexed}

    def splits_of(self, images: Sequence[Entry]) -> dict[ImageId, str | None]:
        """Look up each image's earlier split by its file name or, if that is new, by its id."""
        names = {image.file_name for image in images}
        by_name = {name: split for name, (_, split) in self._drawn.items()}
        by_id = {id_: split for name, (id_, split) in self._drawn.items() if name not in names}
        return {image.id: by_name.get(image.file_name) or by_id.get(image.id) for image in images}

    def save(self, images: Sequence[Entry], splits: Mapping[ImageId, str]) -> None:
        self._drawn |= {image.file_name: (image.id, splits[image.id]) for image in images}
        remember(self._subject, json.dumps(self._drawn))


def draw_splits(
    images: Sequence[Entry],
    paths: Mapping[ImageId, str | None],
    held_out: Sequence[str],
    history: History,
    report: Report,
    limit: int | None = None,
) -> dict[ImageId, str]:
    """Divide images between training and the splits `held_out`. Copies stay in one split.

    Args:
        paths: The path of each image's picture, by the image's id.
        history: The earlier draws, which stay as they are. This one is added to it.
        limit: The most images that a held-out split may get. By default it is `MAX_HELD_OUT`.

    Returns:
        The split of each image, by its id.
    """
    originals = _originals(images, paths)
    copies = [image.file_name for image in images if originals[image.id] != image.id]
    report.add_many("copies of another picture: kept in its split", len(copies), copies)
    had = defaultdict(list)
    for image_id, split in history.splits_of(images).items():
        if split in ("train", *held_out):
            had[originals[image_id]].append(split)
    # A copy of a picture that was trained on must not be held out, so training comes first.
    drawn = {original: min(splits, key=SPLITS.index) for original, splits in had.items()}
    new = {i: place for i, place in _places(images).items() if originals[i] == i and i not in drawn}
    drawn |= _draw(new, held_out, Counter(drawn.values()), limit or MAX_HELD_OUT)
    splits = {image_id: drawn[original] for image_id, original in originals.items()}
    history.save(images, splits)
    return splits


def _places(images: Sequence[Entry]) -> dict[ImageId, float]:
    """Hash each picture's stem, or its whole name if the stem is shared, to a number from 0 to 1.

    An image's id would not do, since labelling tools number the images anew in each export.
    """
    stems = [PurePosixPath(image.file_name).stem for image in images]
    uses, places = Counter(stems), {}
    for image, stem in zip(images, stems, strict=True):
        name = to_id(stem) if stem.strip() and uses[stem] == 1 else image.file_name
        places[image.id] = int(digest(SEED, name), 16) / 2**64
    return places


def _draw(
    places: Mapping[ImageId, float], held_out: Sequence[str], sizes: Counter[str], limit: int
) -> dict[ImageId, str]:
    """Give each of `held_out` the images in its own tenth of the places, and training the others.

    As far as these images allow, a held-out split ends up with between a twentieth and a fifth of
    all images, and with 1 to `limit`. `sizes` counts the images that are in each split already.
    """
    ranked, total = sorted(places, key=places.__getitem__), len(places) + sizes.total()
    fewest, most = (min(max(total // part, 1), limit) for part in (20, 5))
    spare = len(ranked) if sizes["train"] else len(ranked) - 1
    splits, start = dict.fromkeys(ranked, "train"), 0
    for number, split in enumerate(held_out, 1):
        by_hash = bisect_left(ranked, number / 10, key=places.__getitem__) - start
        count = min(max(by_hash, fewest - sizes[split]), most - sizes[split], spare - start)
        end = start + max(count, 0)
        splits |= dict.fromkeys(ranked[start:end], split)
        start = end
    return splits


def _originals(
    images: Sequence[Entry], paths: Mapping[ImageId, str | None]
) -> dict[ImageId, ImageId]:
    """Map each image id to one representative id, which all duplicates of its picture share."""
    readable = [i.id for i in sorted(images, key=lambda image: image.file_name) if i.readable]
    groups = group_copies([str(paths[image_id]) for image_id in readable])
    originals, first = {image.id: image.id for image in images}, dict[int, ImageId]()
    for image_id, group in zip(readable, groups, strict=True):
        originals[image_id] = first.setdefault(group, image_id)
    return originals
