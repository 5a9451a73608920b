"""Reading the boxes that a user wants captioned."""

import logging
import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...data.formats import BOX_LIST, Format, Reading, recognise
from ...data.prepare.finder import agreement, loosely, spellings
from ...data.prepare.namesakes import could_have_moved
from ...data.prepare.renumbering import CHANGED, Named, check_identities, check_sizes
from ...data.records import Record, check_region_count
from ...errors import DenseCapError
from ...io.files import as_text
from ...io.identity import identity_of
from ...io.pictures import inspect_picture
from ...io.video import is_video
from ...structures import to_bbox, to_corners
from ..box_faults import check_boxes

logger = logging.getLogger(__name__)

T = TypeVar("T")
# Boxes (R, 4) by an input's name, and by (name, frame) for each frame that has boxes of its own.
GivenBoxes = dict[str | tuple[str, int], np.ndarray]


def read_given_boxes(file: Path, pictures: Sequence[Path]) -> GivenBoxes:
    """Read the boxes that `predict --boxes` is to caption.

    Args:
        file: a list of {file_name, bbox}, or labels in any supported format. Each entry names its
            picture by a base name that only one input has, or by a path that is relative to the
            current folder or to the file's folder.
        pictures: the input files. Boxes for any other picture are ignored, with a warning.

    Returns:
        The boxes of each input, whose name is `str(picture)`. They are x1, y1, x2, y2 in its
        pixels, in the file's order, and none for an input that the file does not name. A video's
        box that states no frame is in every frame, before that frame's own.
    """
    reading, layout = Reading(), _format_of(file)
    found = list(layout.read(file, reading))
    if reading.report.counts:
        logger.warning("Not all of %s is read as it stands:\n%s", file, reading.report)
    if any(record.maybe_thousandths for record in found):
        raise DenseCapError(
            f"{file} does not say whether its boxes are pixels or thousandths of the picture. "
            'Give each entry "bbox_type": "real" for pixels, or "norm1000" for thousandths.'
        )
    matches = _Inputs(pictures).match({record.file_name for record in found}, file)
    if layout is not BOX_LIST:  # A label file's paths are relative to its own folder.
        matches = {n: p for n, p in matches.items() if not _is_another(file.parent / n, p)}
    named = [Named(r.file_name, r.identities, matches.get(r.file_name)) for r in found]
    if changed := check_identities(file, named):
        logger.warning("%s has %d %s, such as %s.", file, len(changed), CHANGED, changed[0])
    sizes = {picture: _size(picture) for picture in set(matches.values())}
    sized = ((r, sizes[matches[r.file_name]]) for r in found if r.file_name in matches)
    check_sizes(file, ((r.file_name, (r.width, r.height), size) for r, size in sized if size))
    records = defaultdict(list)
    for record in found:
        records[matches.get(record.file_name)].append(record)
    strays = list(dict.fromkeys(record.file_name for record in records[None]))
    if strays:
        logger.warning(
            "%s has boxes for %d pictures that are not among the inputs, such as %s. "
            "They are ignored.",
            file,
            len(strays),
            strays[0],
        )
    given: GivenBoxes = {}
    for picture in pictures:
        size, by_frame = sizes.get(picture), _by_frame(picture, records[picture])
        in_all = by_frame.pop(None, [])
        given[str(picture)] = _boxes(file, picture, size, in_all)
        for frame, own in by_frame.items():
            given[str(picture), frame] = _boxes(file, picture, size, in_all + own)
    return given


def _by_frame(picture: Path, records: list[Record]) -> dict[Any, list[Record]]:
    """Group an input's records by their frame's number, or under None if it is a still picture."""
    has_frames = any(record.video_frame is not None for record in records) and is_video(picture)
    groups = defaultdict(list)
    for record in records:
        groups[record.video_frame if has_frames else None].append(record)
    return groups


class _Inputs:
    def __init__(self, pictures: Sequence[Path]) -> None:
        self.by_path = {_real(picture): picture for picture in pictures}
        self.by_name, self.by_loose_name = defaultdict(list), defaultdict(list)
        for picture in dict.fromkeys(pictures):
            self.by_name[_normal(picture.name)].append(picture)
            for name in {picture.name, picture.stem}:
                self.by_loose_name[loosely(name)].append(picture)

    def match(self, names: set[str], file: Path) -> dict[str, Path]:
        """Map each picture name in `file` to its input, and leave out names that match no input."""
        matches, guesses = {}, defaultdict(list)
        for name in sorted(names):
            paths = [start / name for start in (Path(), file.parent)]
            at_path = [self.by_path[path] for path in map(_real, paths) if path in self.by_path]
            if found := self.by_name.get(_normal(name)) or at_path[:1]:
                matches[name] = _only(found, name, file)
            # A path that does not exist may be from another machine, so match it loosely. A path
            # that does exist is a picture that is not among the inputs.
            elif not any(map(os.path.isfile, paths)):
                found = next(filter(None, map(self.by_loose_name.get, spellings(name))), [])
                found = [p for p in found if could_have_moved(name, _folders(p, file))]
                if found := _likeliest({p: agreement(name, p.absolute()) for p in found}):
                    guesses[_only(found, name, file)].append(name)
        for picture in guesses.keys() - matches.values():
            best = _likeliest(
                {name: agreement(name, picture.absolute()) for name in guesses[picture]}
            )
            if len(best) == 1:
                matches[best[0]] = picture
        return matches


def _is_another(named: Path, picture: Path) -> bool:
    """Tell whether `named`, a path from the labels, exists and has other bytes than `picture`."""
    try:
        return not named.samefile(picture) and identity_of(named) != identity_of(picture)
    except (OSError, ValueError):
        return False


def _folders(picture: Path, file: Path) -> tuple[str, ...]:
    """Return the names of the folders that lead from `file`'s folder down to the picture.

    For a picture outside that folder, return only the name of its parent folder.
    """
    folder, top = picture.parent.resolve(), file.parent.resolve()
    return folder.relative_to(top).parts if folder.is_relative_to(top) else (folder.name,)


def _likeliest(fits: dict[T, int]) -> list[T]:
    best = max(fits.values(), default=0)
    return [candidate for candidate, fit in fits.items() if fit == best]


def _only(found: list[Path], name: str, file: Path) -> Path:
    if len(found) > 1:
        raise DenseCapError(
            f"{file} has boxes for {name}, but {len(found)} inputs have that name. "
            "Give the path of one input."
        )
    return found[0]


def _format_of(file: Path) -> Format:
    try:
        return recognise(file)
    except DenseCapError:
        # An empty list has no recognisable format but is valid. The reader reports other faults.
        if file.suffix.lower() == ".json":
            return BOX_LIST
        raise


def _boxes(
    file: Path, picture: Path, size: tuple[int, int] | None, records: list[Record]
) -> np.ndarray:
    check_region_count(file, picture, sum(len(record.regions) for record in records))
    parts = [to_corners([])]
    for record in records:
        scale = _scale(file, record, size) if size else (1, 1)
        parts.append(to_corners([region[1:5] for region in record.regions]) * (scale * 2))
    boxes = np.concatenate(parts)
    if (backwards := (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
        raise DenseCapError(
            f"{file}: the box {to_bbox(boxes[backwards][0])} of {picture} has a negative size. "
            "Write boxes as x, y, width, height."
        )
    if size:
        check_boxes(boxes, size, f"{file}: {picture}")
    return boxes


def _scale(file: Path, record: Record, size: tuple[int, int]) -> tuple[float, float]:
    """Return the x and y factors that convert the record's boxes to the picture's pixels."""
    if record.relative:
        return size
    if record.width and record.height:
        across, down = size[0] / record.width, size[1] / record.height
        if math.isclose(across, down, rel_tol=0.02):
            return across, down
        logger.warning(
            "%s has %s as %d x %d pixels, but upright it is %d x %d. Its boxes may be misplaced.",
            *(file, record.file_name, record.width, record.height, *size),
        )
    return 1, 1


def _size(picture: Path) -> tuple[int, int] | None:
    try:
        return inspect_picture(picture)[1]
    except DenseCapError:  # A video, or an unreadable picture, which is reported later.
        return None


def _real(path: Path) -> str:
    return _normal(os.path.realpath(path))


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", as_text(name))
