"""Finding the label files in a dataset's folder."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import DenseCapError
from ...io.jsonio import key_paths
from ..formats import BOX_LIST, COCO, KNOWN, REFCOCO, TABLE, Format, may_hold_labels, recognise
from ..formats.parquet import is_parquet
from ..formats.refcoco import refs_in
from ..records import SPLITS
from .splits import split_in, split_named

LABEL_DEPTH = 3  # How many levels of subfolders are searched for label files.
MAX_FOLDERS = 20_000  # A search gives up here, in case it was started in a home folder.
SHARD = re.compile(r"-\d+-of-\d+.*")  # As in train-00000-of-00003.parquet.
# Marks a folder that `convert` wrote inside its source, of which it must not become a part.
CONVERTED = ".densecap_d2-converted"


class LabelFiles(NamedTuple):
    format: Format
    files: tuple[Path, ...]
    passed_over: tuple[Path, ...]  # Files beside them that might have held labels too.
    # Whether the files may be versions of the same labels rather than parts of one dataset. That
    # can only be checked by reading them.
    maybe_versions: bool


def walk(root: Path, depth: int) -> Iterator[tuple[Path, list[str]]]:
    """Yield (folder, file names) breadth first, down to `depth` levels, skipping hidden entries.

    Folders below `root` that are marked as `CONVERTED` are skipped too.
    """
    waiting = deque([(root, 0)])
    for _ in range(MAX_FOLDERS):
        if not waiting:
            return
        folder, level = waiting.popleft()
        _, folders, files = next(os.walk(folder), ("", [], []))
        if level and CONVERTED in files:
            continue
        if level < depth:
            shown = (n for n in sorted(folders) if not n.startswith(".") and n != "__MACOSX")
            waiting += ((folder / name, level + 1) for name in shown)
        yield folder, sorted(name for name in files if not name.startswith("."))


def find_labels(root: Path) -> LabelFiles:
    """Find the label files nearest to `root`. Raise if there are none, or several datasets."""
    formats, problems = _survey(root)
    if not formats:
        raise _no_dataset(root, problems)
    files, maybe_versions = _choose(root, formats)
    found = formats[files[0]]
    for file, problem in problems.items():
        if not found.per_picture and _is_sibling(file, files[0], root):
            raise problem
    files.sort(key=lambda file: SPLITS.index(split_of(file.relative_to(root)) or "train"))
    kin = [file for file in problems if file.suffix == files[0].suffix]
    passed_over = tuple(sorted({*formats, *kin} - set(files)))
    return LabelFiles(found, tuple(files), passed_over, maybe_versions)


def several_sets(root: Path, formats: dict[Path, Format]) -> DenseCapError:
    """Return the error for a folder whose label files do not form a single dataset."""
    listed = [f"{file.relative_to(root)} ({found.name})" for file, found in formats.items()]
    return DenseCapError(
        f"{root} holds several sets of labels: {', '.join(listed[:5])}"
        f"{' and more' * (len(listed) > 5)}. Give the path of the file to read."
    )


def find_splits_file(root: Path) -> Path | None:
    for name in ("splits.json", "densecap_splits.json"):
        if (root / name).is_file():
            return root / name
    others = [file for file in root.glob("[!.]*splits.json") if _lists_splits(file)]
    return others[0] if len(others) == 1 else None


def split_of(path: Path) -> str | None:
    """Return the split named in a path's last part, or else in its nearest folder, or None."""
    return next(filter(None, map(split_in, reversed(path.parts))), None)


def _lists_splits(file: Path) -> bool:
    with suppress(DenseCapError):
        keys = [key.removesuffix(".item") for key in key_paths(file)]
        return bool(keys) and all(map(split_named, keys))
    return False


def _survey(root: Path) -> tuple[dict[Path, Format], dict[Path, DenseCapError]]:
    """Detect the formats of the files under `root`, down to the first level that has labels.

    Return two dicts by file: the formats of the label files, and the errors of unrecognised files.
    """
    if not os.access(root, os.R_OK | os.X_OK):
        raise DenseCapError(f"{root}: Permission denied. Check the permissions.")
    formats: dict[Path, Format] = {}
    problems = {}
    companions = {find_splits_file(root)}  # Supporting files, which are not label files themselves.
    for folder, names in walk(root, LABEL_DEPTH):
        first = next(iter(formats), None)
        deeper = first and len(folder.parts) > len(first.parent.parts)
        # Per-picture label files lie beside their pictures, at any depth, so go on searching.
        if deeper and not all(found.per_picture for found in set(formats.values())):
            break
        for file in (folder / name for name in names if may_hold_labels(name)):
            if file in companions or file.name == "objects.json" or not file.is_file():
                continue
            try:
                if (found := recognise(file)) == BOX_LIST and not is_parquet(file):
                    raise DenseCapError(
                        f"{file} may be a model's predictions. To learn from it, give its own path."
                    )
                if not deeper or found.per_picture:
                    formats[file] = found
                    companions.update(found.companions(file))
            except DenseCapError as error:
                problems[file] = error
    return (
        {file: found for file, found in formats.items() if file not in companions},
        {file: error for file, error in problems.items() if file not in companions},
    )


def _choose(root: Path, formats: dict[Path, Format]) -> tuple[list[Path], bool]:
    """Choose the label files that form one dataset, or raise if they form several.

    Return the files, and whether they may be versions of the same labels rather than parts.
    """
    if refs := [file for file in formats if formats[file] == REFCOCO]:
        if len({file.parent for file in refs}) > 1:  # RefCOCO, RefCOCO+ and RefCOCOg.
            raise several_sets(root, formats)
        return [refs_in(refs[0].parent) or refs[0]], False
    splits = {f: split_of(f.relative_to(root)) for f in formats if not formats[f].per_picture}
    by_split = [file for file in splits if splits[file]]
    # If files are named after pictures, a few may contain "train" or "test" by chance.
    kin = [file for file in splits if by_split and formats[file] == formats[by_split[0]]]
    named_so = 2 * len(by_split) >= len(kin) or all(split_named(file.stem) for file in by_split)
    coco = [file for file in formats if formats[file] == COCO]
    named_as_parts = [
        [file for file in coco if split_named(file.stem)],
        [file for file in coco if file.name.startswith("instances_")],  # CVAT's subsets.
        by_split if named_so and len({splits[file] for file in by_split}) > 1 else [],
    ]
    for files in named_as_parts:
        if len({formats[file] for file in files}) == 1:
            return files, False
    our_own = [f for f in formats if formats[f] == TABLE or f.name == "annotations.json"]
    groups = [files for files in (list(formats), our_own) if len({formats[f] for f in files}) == 1]
    for files in groups:
        apart = len({file.parent for file in files}) == len(files)
        if apart or formats[files[0]].per_picture or all(SHARD.search(f.name) for f in files):
            return files, False
    if not groups:
        raise several_sets(root, formats)
    return groups[0], True


def _is_sibling(file: Path, chosen: Path, root: Path) -> bool:
    """Tell whether the paths `file` and `chosen` differ only in split names and shard numbers."""

    def without_split(path: Path) -> list[str]:
        name = SHARD.sub(path.suffix, str(path.relative_to(root)))
        words = name.translate(str.maketrans("/\\_-.", "     ")).split()
        return [w for w in words if not split_named(w) and not (is_parquet(path) and w.isdecimal())]

    return without_split(file) == without_split(chosen)


def _no_dataset(root: Path, problems: dict[Path, DenseCapError]) -> DenseCapError:
    reasons = [str(problems[file]) for file in sorted(problems, key=lambda f: f.suffix == ".txt")]
    if len(reasons) == 1 or (reasons and all(map(is_parquet, problems))):
        return DenseCapError(reasons[0])
    zipped = " Unzip its archive first." * any(root.glob("*.zip"))
    shown = "".join(f"\n  {reason.removesuffix(KNOWN)}" for reason in reasons[:3])
    return DenseCapError(f"{root} holds no labels that can be read.{zipped} {KNOWN}{shown}")
