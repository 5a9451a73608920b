"""Finding the pictures that label files name, often by a path on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from stat import S_ISREG
from typing import NamedTuple
from unicodedata import category, normalize
from urllib.parse import unquote

from ...io.files import as_text, digest
from ...io.identity import revision_of
from ...io.overwriting import is_output
from ...io.pictures import SUFFIXES
from ..formats import BOX_LIST
from .discovery import split_of, walk
from .namesakes import UPLOAD_PREFIX, could_have_moved
from .source import PICTURE_FOLDERS, Source

PICTURE_DEPTH = 5  # How many levels of subfolders are searched for pictures.


class Mention(NamedTuple):
    """A label file's reference to a picture, before the picture is located on disk."""

    name: str
    origin: int  # The label file's position in `Source.labels`.
    split: str | None
    unpacked: bool = False  # Whether the picture was embedded in that file, and extracted.


class Found(NamedTuple):
    """The result of looking for a picture. `path` is None if it is missing or ambiguous."""

    # The name from the labels, if it resolves from a standard picture folder or no picture was
    # found. Otherwise it is the picture's path relative to `Source.image_root`.
    name: str
    path: str | None = None
    stat: tuple[int, ...] | None = None  # The file's `revision_of`.
    agreement: int | None = None  # If it was searched for: how well its path matches the name.
    ambiguous: bool = False


def locate_pictures(source: Source, mentions: Sequence[Mention]) -> tuple[list[Found], str]:
    """Locate the picture file for each reference in the labels.

    Each name is first tried as a path. If that fails, the picture folders are searched for it.

    Returns:
        A `Found` for each of `mentions`, and a hash that changes if any of the pictures is added,
        removed or modified.
    """
    finder = _Finder(source)
    found = [finder.follow(mention) or finder.search(mention) for mention in mentions]

    # Undo a search result if another name matches the same picture at least as well.
    claims: dict[str, dict[str, float]] = {f.path: {} for f in found if f.path and f.agreement}
    for mention, picture in zip(mentions, found, strict=True):
        if picture.path in claims:
            claims[picture.path][mention.name] = picture.agreement or float("inf")
    for i, (mention, picture) in enumerate(zip(mentions, found, strict=True)):
        if picture.path and picture.agreement:
            rivals = [claim for name, claim in claims[picture.path].items() if name != mention.name]
            if max(rivals, default=0) >= picture.agreement:
                found[i] = Found(mention.name, ambiguous=max(rivals) == picture.agreement)
    return found, digest([(f.name, f.stat, f.ambiguous) for f in found])


def agreement(name: str, file: Path) -> int:
    """Score how well a path from the labels matches a file. A higher score is a better match.

    The score is 1 plus the number of trailing folders that `name` and `file` share. The file names
    themselves are not compared.
    """
    folders = file.parent.parts[::-1], PurePosixPath(name).parent.parts[::-1]
    return 1 + len(os.path.commonprefix(folders))


def spellings(name: str) -> list[str]:
    """List the file names that a path or URL from the labels may refer to, likeliest first.

    The variants undo URL quoting and Label Studio's upload prefix, and are normalised by `loosely`.
    """
    base = PurePosixPath(name).name
    names = [base, unquote(base.partition("?")[0])]
    return list(dict.fromkeys(map(loosely, [*names, UPLOAD_PREFIX.sub("", names[-1])])))


def loosely(name: str) -> str:
    """Normalise a file name's case, spaces and special characters, which uploads often change."""
    text = normalize("NFC", as_text(name)).casefold().replace(" ", "_")
    return "".join(c for c in text if c in "._-" or category(c)[0] in "LMN")


class _Finder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.usual = [str(folder) for folder in source.picture_folders]
        self.starts: dict[int, list[str]] = {}

    def follow(self, mention: Mention) -> Found | None:
        """Try the name as a path, from the label file's folder and the standard picture folders."""
        if mention.unpacked:
            path = str(self.source.unpacked / mention.name)
            return Found(mention.name, path if (stat := _stat(path)) else None, stat)
        if mention.origin not in self.starts:
            self.starts[mention.origin] = self._starts(self.source.labels[mention.origin])
        # File systems store accents in different Unicode forms.
        forms = normalize("NFC", mention.name), normalize("NFD", mention.name)
        # Undo percent-encoding, which `as_text` applies to a name's bytes that are not UTF-8.
        unquoted = unquote(mention.name, errors="surrogateescape")
        for name in dict.fromkeys([mention.name, *forms, unquoted]):
            for folder in self.starts[mention.origin]:
                path = os.path.normpath(os.path.join(folder, name))  # noqa: PTH118 (pathlib is slow)
                if (stat := _stat(path)) and not self._is_drawing(path):
                    if folder in self.usual:
                        return Found(mention.name, path, stat)
                    return Found(as_text(os.path.relpath(path, self.source.image_root)), path, stat)
        return None

    def search(self, mention: Mention) -> Found:
        """Search all folders for the picture's file name, and accept only a unique best match."""
        by_name, folders, splits = self._tree
        parts = PurePosixPath(mention.name).parts
        files = next(filter(None, map(by_name.get, spellings(mention.name))), [])
        files = [file for file in files if could_have_moved(mention.name, file.parent.parts)]
        files = [file for file in files if not self._is_drawing(self.source.image_root / file)]
        # If the stated folder exists, a file of the same name elsewhere is a different picture.
        if len(parts) > 1 and parts[-2] in folders:
            files = [file for file in files if file.parent.name == parts[-2]]
        if mention.split and mention.split in splits:
            files = [file for file in files if split_of(file.parent) in (mention.split, None)]
        labels = self.source.labels[mention.origin].relative_to(self.source.root)
        # For example, instances_june.json suggests the folder images/june.
        named = _words(str(labels.with_suffix("")))

        def fit(file: Path) -> tuple[int, ...]:
            return (
                agreement(mention.name, file),
                bool(mention.split) and split_of(file.parent) == mention.split,
                sum(_words(folder) <= named for folder in file.parent.parts),
                parts[-1] in (file.name, file.stem),
                file.parts[0] == "images",
            )

        fits = [fit(file) for file in files]
        if not files or fits.count(max(fits)) > 1:
            return Found(mention.name, ambiguous=bool(files))
        file = files[fits.index(max(fits))]
        path = str(self.source.image_root / file)
        return Found(as_text(file.as_posix()), path, _stat(path), agreement=max(fits)[0])

    def _is_drawing(self, file: str | Path) -> bool:
        """Tell whether `predict` drew this file. In its JSON, that name means the original."""
        return self.source.format == BOX_LIST and is_output(Path(file))

    def _starts(self, labels: Path) -> list[str]:
        beside, pictures = labels.parent, self.source.image_root
        if not beside.is_relative_to(pictures):
            beside = pictures / beside.relative_to(self.source.root)
        near = [beside / name for name in (f"{labels.stem}.images", *PICTURE_FOLDERS)]
        return list(dict.fromkeys([*(str(f) for f in near if f.is_dir()), *self.usual]))

    @cached_property
    def _tree(self) -> tuple[dict[str, list[Path]], set[str], set[str | None]]:
        """Scan the picture folders once.

        Return the pictures' paths by normalised name and by stem, the names of the folders that
        hold pictures, and the splits that those folders are named after.
        """
        by_name, folders, splits = defaultdict(list), set(), set()
        for folder, names in walk(self.source.image_root, PICTURE_DEPTH):
            within = folder.relative_to(self.source.image_root)
            files = [within / name for name in names if name.lower().endswith(tuple(SUFFIXES))]
            for file in files:
                by_name[name := loosely(file.name)].append(file)
                by_name[name.rpartition(".")[0]].append(file)
            if files:
                folders.add(within.name)
                splits.add(split_of(within))
        return by_name, folders, splits


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))


def _stat(path: str) -> tuple[int, ...] | None:
    try:
        stat = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return revision_of(stat) if S_ISREG(stat.st_mode) else None
