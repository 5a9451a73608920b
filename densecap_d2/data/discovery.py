"""Finding the label files in a dataset's folder."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import DenseCapError
from .formats import BOX_LIST, COCO, KNOWN, LABELME, SUFFIXES, TABLE, Format, recognise
from .jsonio import key_paths
from .records import SPLITS
from .splits import split_in, split_named

LABEL_DEPTH = 3  # Folders below the dataset's.
MAX_FOLDERS = 20_000  # A search gives up here, in case it was started in a home folder.


def walk(root: Path, depth: int) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, nearest first. Skips what is hidden, like ._1.jpg."""
    waiting = deque([(root, 0)])
    for _ in range(MAX_FOLDERS):
        if not waiting:
            return
        folder, level = waiting.popleft()
        _, folders, files = next(os.walk(folder), ("", [], []))
        if level < depth:
            shown = (n for n in sorted(folders) if not n.startswith(".") and n != "__MACOSX")
            waiting += ((folder / name, level + 1) for name in shown)
        yield folder, sorted(name for name in files if not name.startswith("."))


def find_labels(root: Path) -> tuple[Format, tuple[Path, ...], tuple[Path, ...]]:
    """The format and files of the labels nearest to `root`, and the files that were passed over."""
    formats, problems = _survey(root)
    if not formats:
        raise _no_dataset(root, problems)
    files = _choose(root, formats)
    for file, problem in problems.items():
        if _is_sibling(file, files[0], root, formats[files[0]]):
            raise problem
    files.sort(key=lambda file: SPLITS.index(split_of(file.relative_to(root)) or "train"))
    kin = [file for file in problems if file.suffix == files[0].suffix]
    return formats[files[0]], tuple(files), tuple(sorted({*formats, *kin} - set(files)))


def find_splits_file(root: Path) -> Path | None:
    for name in ("splits.json", "densecap_splits.json"):
        if (root / name).is_file():
            return root / name
    others = [file for file in root.glob("[!.]*splits.json") if _lists_splits(file)]
    return others[0] if len(others) == 1 else None


def split_of(path: Path) -> str | None:
    """The split that a path within a dataset mentions, in its name or in the nearest folder."""
    return next(filter(None, map(split_in, reversed(path.parts))), None)


def _lists_splits(file: Path) -> bool:
    with suppress(DenseCapError):
        keys = [key.removesuffix(".item") for key in key_paths(file)]
        return bool(keys) and all(map(split_named, keys))
    return False


def _survey(root: Path) -> tuple[dict[Path, Format], dict[Path, DenseCapError]]:
    """The format of each file down to the first level that has labels, or why it has none."""
    if not os.access(root, os.R_OK | os.X_OK):
        raise DenseCapError(f"{root}: Permission denied. Check the permissions.")
    formats: dict[Path, Format] = {}
    problems = {}
    splits_file = find_splits_file(root)
    for folder, names in walk(root, LABEL_DEPTH):
        first = next(iter(formats), None)
        deeper = first and len(folder.parts) > len(first.parent.parts)
        if deeper and set(formats.values()) != {LABELME}:  # Its files lie wherever pictures do.
            break
        for file in (folder / name for name in names if name.lower().endswith(SUFFIXES)):
            if file == splits_file or file.name == "objects.json" or not file.is_file():
                continue
            try:
                if (found := recognise(file)) == BOX_LIST:
                    raise DenseCapError(
                        f"{file} may be a model's predictions. To learn from it, give its own path."
                    )
                if not deeper or found == LABELME:
                    formats[file] = found
            except DenseCapError as error:
                problems[file] = error
    return formats, problems


def _choose(root: Path, formats: dict[Path, Format]) -> list[Path]:
    """The first of these groups of files that is one dataset."""
    splits = {file: split_of(file.relative_to(root)) for file in formats}
    by_split = [file for file in formats if splits[file] and formats[file] != LABELME]
    coco = [file for file in formats if formats[file] == COCO]
    named_as_parts = [
        [file for file in coco if split_named(file.stem)],
        [file for file in coco if file.name.startswith("instances_")],  # CVAT's subsets.
        by_split if len({splits[file] for file in by_split}) > 1 else [],
    ]
    for files in named_as_parts:
        if len({formats[file] for file in files}) == 1:
            return files
    our_own = [f for f in formats if formats[f] == TABLE or f.name == "annotations.json"]
    for files in (list(formats), our_own):
        kinds = {formats[file] for file in files}
        # Two files in a folder that nothing tells apart are more often versions than parts.
        apart = len({file.parent for file in files}) == len(files)
        if len(kinds) == 1 and (apart or kinds == {LABELME}):
            return files
    listed = [f"{file.relative_to(root)} ({found.name})" for file, found in formats.items()]
    raise DenseCapError(
        f"{root} holds several sets of labels: {', '.join(listed[:5])}"
        f"{' and more' * (len(listed) > 5)}. Give the path of the file to read."
    )


def _is_sibling(file: Path, chosen: Path, root: Path, found: Format) -> bool:
    """Whether an unreadable file is plainly a part of the dataset, such as another split."""

    def without_split(path: Path) -> list[str]:
        words = str(path.relative_to(root)).translate(str.maketrans("/\\_-.", "     ")).split()
        return [word for word in words if not split_named(word)]

    return found != LABELME and without_split(file) == without_split(chosen)


def _no_dataset(root: Path, problems: dict[Path, DenseCapError]) -> DenseCapError:
    reasons = [str(problems[file]) for file in sorted(problems, key=lambda f: f.suffix == ".txt")]
    if len(reasons) == 1:
        return DenseCapError(reasons[0])
    zipped = " Unzip its archive first." * any(root.glob("*.zip"))
    shown = "".join(f"\n  {reason.removesuffix(KNOWN)}" for reason in reasons[:3])
    return DenseCapError(f"{root} holds no labels that can be read.{zipped} {KNOWN}{shown}")
