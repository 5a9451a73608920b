"""Assigning images to the training, validation and test splits."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ...errors import DenseCapError
from ...io.jsonio import expecting, read_json, to_id
from ...structures import ImageId
from ..records import SPLITS, Entry
from .drawn_splits import DRAWN, History, draw_splits
from .report import Report

_SPELLINGS = re.compile(
    r"(?:(?P<train>train|training)|(?P<val>val|valid|validation|dev)|(?P<test>test[ab]?|testing))"
    r"(?:20\d\d)?"
)

_DENSECAP = {"train": 77_398, "val": 5_000, "test": 5_000}
PUBLISHED_COUNTS = {
    "vg_v1.0": _DENSECAP,
    "vg_v1.2": _DENSECAP,
    "vg_coco": {"train": 38_080, "val": 2_489, "test": 2_476},
}


def split_named(name: str) -> str | None:
    """Return the split that a word stands for, as "Validation" and "val2017" do for val."""
    found = _SPELLINGS.fullmatch(name.strip().lower())
    return found.lastgroup if found else None


def split_in(name: str) -> str | None:
    """Return the split that a file or folder name mentions, or None unless there is just one."""
    found = set(map(split_named, re.split(r"[\W_]+", name))) - {None}
    return found.pop() if len(found) == 1 else None


def assign_splits(
    images: list[Entry],
    paths: Sequence[str | None],
    file: Path | None,
    history: Callable[[], History],
    report: Report,
) -> tuple[list[Entry], list[str]]:
    """Give each image its split, from the splits file, from the labels, or at random.

    If there is no splits file and the labels have no validation split, the missing held-out splits
    are drawn from the training images. Duplicate pictures are kept in the same split.

    Args:
        paths: The path of each image's picture, or None if it is missing.
        file: The splits file, if there is one. Images that it does not list get no split.
        history: Returns the earlier draws, whose images keep their splits.

    Returns:
        The images with `split` set, and a list with a note for the user if any splits were drawn.
    """
    notes = []
    if file:
        splits = _listed_splits(images, file, report)
    else:
        splits = {image.id: image.split or "train" for image in images}
        held_out = [split for split in ("val", "test") if split not in splits.values()]
        pool = [image for image in images if splits[image.id] == "train"]
        if "val" in held_out and pool:
            # Unreadable pictures stay in the draw, so that they have a split when they are back.
            # If most are unreadable, as in a sample of a dataset, only the readable ones are split.
            if 0 < len(usable := [image for image in pool if image.readable]) < len(pool) / 2:
                pool = usable
                splits = {image.id: image.split for image in images if image.split}
            by_id = dict(zip((image.id for image in images), paths, strict=True))
            splits |= draw_splits(pool, by_id, held_out, history(), report)
            notes.append(
                f"There is no splits.json, so {' and '.join(held_out)} got about a tenth of the "
                f"images, {DRAWN}"
            )
    return [image._replace(split=splits.get(image.id)) for image in images], notes


def one_split(splits: Iterable[str | None], picture: str, report: Report) -> str | None:
    """Return the first of train, val and test among a picture's splits, and report any conflict.

    Training comes first, so that a picture that is trained on is never also evaluated on.
    """
    found = sorted(set(filter(None, splits)), key=SPLITS.index)
    if len(found) > 1:
        report.add(
            "pictures that are in several splits: kept in the first",
            f"{picture}: {', '.join(found)}",
        )
    return found[0] if found else None


def _listed_splits(images: list[Entry], file: Path, report: Report) -> dict[ImageId, str]:
    """Look up each image in a splits file, by its id, its file name or an alias."""
    listed, ids = read_splits(file), {image.id for image in images}
    splits, known = {}, set(ids)
    for image in images:
        names = [image.id, *({image.file_name, *image.aliases} - ids)]
        known.update(names)
        if split := one_split(map(listed.get, names), image.file_name, report):
            splits[image.id] = split
    absent = sorted(listed.keys() - known, key=str)
    report.add_many(f"ids in {file.name} without annotations: ignored", len(absent), absent)
    unlisted = [image.id for image in images if image.id not in splits]
    report.add_many("images in no split: unused", len(unlisted), unlisted)
    return splits


def read_splits(file: Path) -> dict[ImageId, str]:
    splits: dict[ImageId, str] = {}
    content = read_json(file)
    with expecting(file, "as a whole", 'like {"train": [ids], "val": [ids], "test": [ids]}'):
        for name, ids in content.items():
            if not (split := split_named(name)) or not isinstance(ids, list):
                raise ValueError(f"{name!r} is not a split with a list of ids")
            for image_id in map(to_id, ids):
                if splits.setdefault(image_id, split) != split:
                    raise DenseCapError(
                        f"{file}: image {image_id} is in both {splits[image_id]} and {split}. "
                        "Keep it in one."
                    )
    return splits


def compare_with_published(dataset: str, split: str, count: int) -> str | None:
    """Return a warning if `count` differs from the split's published number of images, or None.

    `dataset` is a name without the split, such as "vg_v1.2". Unknown datasets give None.
    """
    published = PUBLISHED_COUNTS.get(dataset, {}).get(split, count)
    name = "VG-COCO" if dataset == "vg_coco" else "Visual Genome"
    remark = f"{name} {split} has {count:,} usable images here, and {published:,} as published."
    return remark if count != published else None
