"""Refusing labels whose pictures have taken each other's names, as after a renumbering.

Three things can show that: the hashes of the pictures that the labels state, the hashes that the
pictures had when the dataset was last prepared, and the sizes that the labels state.
"""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...errors import DenseCapError
from ...io.files import cache_folder, digest, write_json
from ...io.identity import identity_or_none
from ...io.jsonio import MALFORMED
from ..records import Entry, RegionArrays
from .finder import Found
from .report import Report
from .source import Source

FORMAT = 1  # Of the file that `_check_remembered` keeps.
CHANGED = "pictures that have changed since they were labelled"
_FIX = "Give the pictures their old names back, or correct the names in the labels."
# A few wrong sizes in a large dataset can match each other by chance, but not this share of them.
_LEAST_MISFITS = 0.1

Size = tuple[int, int]


class Named(NamedTuple):
    """A picture as the labels know it, and the file that has its name now."""

    name: str
    identities: frozenset[str]  # The hashes that its file may have. Empty if they are not known.
    path: str | Path | None  # None if there is no such file.


def check_dataset(
    source: Source,
    images: Sequence[Entry],
    stated: Sequence[frozenset[str]],
    found: Sequence[Found],
    arrays: RegionArrays,
    report: Report,
) -> None:
    """Raise if a dataset's pictures were renumbered, and report those that changed otherwise.

    Args:
        source: The dataset.
        images: Its images, as the labels have them.
        stated: For each image, the hashes that the labels state for its picture.
        found: For each image, its picture's file.
        arrays: The regions, as the labels have them.
        report: Receives the changed pictures.
    """
    pictures = [
        Named(image.file_name, identities, picture.path)
        for image, identities, picture in zip(images, stated, found, strict=True)
    ]
    unstated = (
        (_key(image, arrays), picture)
        for image, picture in zip(images, pictures, strict=True)
        if not picture.identities
    )
    changed = check_identities(source.labels[0], pictures)
    changed += _check_remembered(source, dict(unstated))
    report.add_many(f"{CHANGED}: kept", len(changed), changed)


def check_identities(labels: Path, pictures: Sequence[Named]) -> list[str]:
    """Raise if a picture's file now has the hash that `labels` states for another picture.

    Returns:
        The names of the pictures whose bytes changed in some other way, if only in their metadata.
    """
    names = {identity: picture.name for picture in pictures for identity in picture.identities}
    changed = []
    for name, identities, path in pictures:
        # A missing or unreadable picture is reported elsewhere.
        if identities and path and (now := identity_or_none(path)) and now not in identities:
            if now in names:
                raise _refusal(labels, path, names[now], _FIX)
            changed.append(name)
    return changed


def check_sizes(labels: Path, pictures: Iterable[tuple[str, Size, Size]]) -> None:
    """Raise if many pictures have another's shape, and not the one that `labels` states for them.

    Each of `pictures` is a name, the size that the labels state or (0, 0), and the file's size.
    """
    sized = [picture for picture in pictures if all(picture[1])]
    misfits = [(name, stated, size) for name, stated, size in sized if _differ(stated, size)]
    names = {stated: name for name, stated, _ in misfits}
    explained = [(name, size) for name, _, size in misfits if size in names]
    if explained and 2 * len(explained) >= len(misfits) >= _LEAST_MISFITS * len(sized):
        name, size = explained[0]
        raise DenseCapError(
            f"{labels}: {len(misfits):,} pictures lack their recorded shape, and seem to have "
            f"taken each other's names. {name} is {size[0]} x {size[1]}, as {names[size]} should "
            f"be. {_FIX} If the names are right, correct the sizes."
        )


def _differ(one: Size, other: Size) -> bool:
    """Tell whether two sizes have different shapes, even if one is turned by a quarter."""
    return abs(max(one) * min(other) / (min(one) * max(other)) - 1) >= 0.02


def _check_remembered(source: Source, pictures: dict[str, Named]) -> list[str]:
    """Compare the pictures, by `_key`, with those that the same labels last had, and store them.

    This raises and returns as `check_identities` does. A picture that was only copied over another
    counts as a change.
    """
    folder = digest(os.path.relpath(source.image_root, source.root))
    file = cache_folder(source.root) / f"pictures-{folder}.json"
    then = _read_remembered(file)
    shown = tqdm(pictures.items(), "Noting pictures", delay=2)
    now = {key: found for key, p in shown if p.path and (found := identity_or_none(p.path))}
    displaced = {
        then[k]: p.name for k, p in pictures.items() if k in then and then[k] != now.get(k)
    }
    changed = [key for key in now if then.get(key, now[key]) != now[key]]
    for key in changed:
        if now[key] in displaced:
            fix = f"{_FIX} If they are right as they are now, delete {file}."
            raise _refusal(source.labels[0], pictures[key].path, displaced[now[key]], fix)
    if now:
        with suppress(OSError):  # `open_index` warns of a cache that cannot be written.
            write_json(file, {"format": FORMAT, "pictures": then | now})
    return [pictures[key].name for key in changed]


def _read_remembered(file: Path) -> dict[str, str]:
    with suppress(OSError, *MALFORMED):
        saved = json.loads(file.read_bytes())
        if saved["format"] == FORMAT:
            return {key: str(identity) for key, identity in saved["pictures"].items()}
    return {}


def _key(image: Entry, arrays: RegionArrays) -> str:
    """Hash an image's name and regions. Labels that were corrected since get a new key."""
    text = arrays.text[arrays.offsets[image.start] : arrays.offsets[image.end]]
    return digest(image.file_name, arrays.boxes[image.start : image.end].tobytes(), text.tobytes())


def _refusal(labels: Path, path: object, old_name: str, fix: str) -> DenseCapError:
    return DenseCapError(
        f"{labels} knows the picture that is now {path} as {old_name}, so its labels would go to "
        f"the wrong pictures. {fix}"
    )
