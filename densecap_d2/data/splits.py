"""Which images are for training, validation and test."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import DenseCapError
from ..files import digest
from ..structures import ImageId
from .jsonio import expecting, read_json, to_id
from .records import SPLITS

SEED = 0
MAX_HELD_OUT = 5000

_DENSECAP = {"train": 77_398, "val": 5_000, "test": 5_000}
PUBLISHED_COUNTS = {
    "vg_v1.0": _DENSECAP,
    "vg_v1.2": _DENSECAP,
    "vg_coco": {"train": 38_080, "val": 2_489, "test": 2_476},
}


def read_splits(file: Path) -> dict[ImageId, str]:
    splits: dict[ImageId, str] = {}
    content = read_json(file)
    with expecting(file, "as a whole", 'like {"train": [ids], "val": [ids], "test": [ids]}'):
        for split, ids in content.items():
            if split.lower() not in SPLITS or not isinstance(ids, list):
                raise ValueError(f"{split!r} is not a split with a list of ids")
            for image_id in map(to_id, ids):
                if splits.setdefault(image_id, split.lower()) != split.lower():
                    raise DenseCapError(
                        f"{file}: image {image_id} is in both {splits[image_id]} and {split}. "
                        "Keep it in one."
                    )
    return splits


def seeded_splits(ids: Sequence[ImageId], held_out: Sequence[str]) -> dict[ImageId, str]:
    """A tenth of the images for each of `held_out`, and the rest for training.

    A hash of the id decides, so the order of the files does not matter.
    """
    ranked = sorted(ids, key=lambda image_id: digest(SEED, image_id))
    size = min(max(len(ids) // 10, 1), MAX_HELD_OUT)
    names = [split for split in held_out for _ in range(size)][: max(len(ids) - 1, 0)]
    return dict(zip(ranked, names + ["train"] * (len(ids) - len(names)), strict=True))


def compare_with_published(dataset: str, split: str, count: int) -> str | None:
    """A remark, if the split was published with another number of images."""
    published = PUBLISHED_COUNTS.get(dataset, {}).get(split, count)
    name = "VG-COCO" if dataset == "vg_coco" else "Visual Genome"
    remark = f"{name} {split} has {count:,} usable images here, and {published:,} as published."
    return remark if count != published else None
