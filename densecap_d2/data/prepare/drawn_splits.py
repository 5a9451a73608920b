"""Drawing held-out splits at random, so that a picture keeps its split as others are added.

A hash of an image's id decides its split, which therefore does not depend on the other images. The
exceptions are a split that would be too small or too large, and copies of a picture. So that those
stay too, a picture keeps the split that it has in the dataset's earlier index.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ...io.files import digest
from ...structures import ImageId
from ..records import SPLITS, Entry
from .copies import group_copies
from .report import Report

SEED = 0
MAX_HELD_OUT = 5000
DRAWN = f"drawn with seed {SEED}."  # An index with a note that ends so has drawn splits.


def draw_splits(
    images: Sequence[Entry],
    paths: Mapping[ImageId, str | None],
    held_out: Sequence[str],
    earlier: Sequence[Entry],
    report: Report,
) -> dict[ImageId, str]:
    """Divide images between training and the splits `held_out`. Copies stay in one split.

    Args:
        paths: The path of each image's picture, by the image's id.
        earlier: The images as they were drawn before. Of two with one name, the last counts.

    Returns:
        The split of each image, by its id.
    """
    originals = _originals(images, paths)
    copies = [image.file_name for image in images if originals[image.id] != image.id]
    report.add_many("copies of another picture: kept in its split", len(copies), copies)
    had = defaultdict(list)
    for image_id, split in _earlier_splits(images, earlier).items():
        if split in ("train", *held_out):
            had[originals[image_id]].append(split)
    # A copy of a picture that was trained on must not be held out, so training comes first.
    kept = {original: min(splits, key=SPLITS.index) for original, splits in had.items()}
    new = list(set(originals.values()) - kept.keys())
    splits = kept | _draw(new, held_out, Counter(kept.values()))
    return {image_id: splits[original] for image_id, original in originals.items()}


def _draw(ids: list[ImageId], held_out: Sequence[str], sizes: Counter[str]) -> dict[ImageId, str]:
    """Give each of `held_out` the ids in its own tenth of the hashes, and training the others.

    As far as these ids allow, a held-out split ends up with between a twentieth and a fifth of all
    images, and with 1 to `MAX_HELD_OUT`. `sizes` counts the images that are in each split already.
    """
    places = {image_id: int(digest(SEED, image_id), 16) / 2**64 for image_id in ids}
    ranked, total = sorted(ids, key=places.__getitem__), len(ids) + sizes.total()
    fewest, most = (min(max(total // part, 1), MAX_HELD_OUT) for part in (20, 5))
    spare = len(ids) if sizes["train"] else len(ids) - 1
    splits, start = dict.fromkeys(ids, "train"), 0
    for number, split in enumerate(held_out, 1):
        by_hash = bisect_left(ranked, number / 10, key=places.__getitem__) - start
        count = min(max(by_hash, fewest - sizes[split]), most - sizes[split], spare - start)
        end = start + max(count, 0)
        splits |= dict.fromkeys(ranked[start:end], split)
        start = end
    return splits


def _earlier_splits(images: Sequence[Entry], earlier: Sequence[Entry]) -> dict[ImageId, str | None]:
    """Look up each image's earlier split by its file name or, if that has changed, by its id."""
    names = {image.file_name for image in images}
    by_name = {image.file_name: image.split for image in earlier}
    by_id = {image.id: image.split for image in earlier if image.file_name not in names}
    return {image.id: by_name.get(image.file_name) or by_id.get(image.id) for image in images}


def _originals(
    images: Sequence[Entry], paths: Mapping[ImageId, str | None]
) -> dict[ImageId, ImageId]:
    """Map each image id to one representative id, which all duplicates of its picture share."""
    readable = sorted((image.id for image in images if image.readable), key=str)
    groups = group_copies([str(paths[image_id]) for image_id in readable])
    originals, first = {image.id: image.id for image in images}, dict[int, ImageId]()
    for image_id, group in zip(readable, groups, strict=True):
        originals[image_id] = first.setdefault(group, image_id)
    return originals
