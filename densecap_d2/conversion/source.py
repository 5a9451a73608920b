"""Opening a dataset, or a predictions file in any layout that `score` reads, as an `Index`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..data.formats import BOX_LIST, Format, Reading, recognise
from ..data.formats.entries import layout_keys
from ..data.formats.shapes import from_corners
from ..data.prepare.finder import Mention, locate_pictures
from ..data.prepare.index import Index, open_index
from ..data.prepare.source import Source, find_source
from ..data.records import Entry, Record
from ..errors import DenseCapError
from ..evaluation.florence import holds_florence_results, read_florence_rows
from ..evaluation.predictions import read_predictions
from ..evaluation.results import Row, read_rows
from ..io.pictures import inspect_picture

_NAME_KEYS = {"file_name", "filename", "image_path", "image"}
_GRIT_KEY = "object_descriptions"


def open_source(path: str, image_root: str | None, caption_field: str | None) -> Index:
    """Prepare the dataset or predictions file at `path`. The arguments are `find_source`'s."""
    file = Path(path).expanduser()
    if file.is_file() and _needs_scores_reader(file):
        source = find_source(path, image_root, file_format=BOX_LIST)
        return open_index(replace(source, format=Format("predictions", partial(_read, source))))
    index = open_index(find_source(path, image_root, caption_field=caption_field))
    # `predict` names pictures from the working folder, wherever it writes its JSON.
    is_lost = index.source.format == BOX_LIST and not image_root and not any(index.pictures)
    if is_lost and any(os.path.isfile(image.file_name) for image in index.images):  # noqa: PTH113
        return open_index(find_source(path, Path.cwd(), caption_field=caption_field))
    return index


def _needs_scores_reader(file: Path) -> bool:
    """Tell whether a file holds predictions that cannot be read as labels, as DenseCap's do."""
    try:
        found = recognise(file)
    except DenseCapError:
        with suppress(DenseCapError):
            return next(_rows(file), None) is not None
        return False
    if found != BOX_LIST:
        return False
    keys = {key.removeprefix("item.") for key in layout_keys(file)}
    return _GRIT_KEY in keys or not keys & _NAME_KEYS


def _rows(file: Path) -> Iterator[Row]:
    return read_florence_rows(file) if holds_florence_results(file) else read_rows(file)[0]


def _read(source: Source, file: Path, reading: Reading) -> Iterator[Record]:
    """Yield a record for each picture in a predictions file.

    The pictures are opened first, because the boxes may be those of a resized picture.
    """
    ids = {row.file_name or str(row.image_id): row.image_id for row in _rows(file)}
    found, _ = locate_pictures(source, [Mention(name, 0, None) for name in ids])
    images = []
    for (name, image_id), picture in zip(ids.items(), found, strict=True):
        size = None
        with suppress(DenseCapError):
            size = inspect_picture(picture.path)[1] if picture.path else None
        if size:
            images.append(
                Entry(name if image_id is None else image_id, name, *size, None, "", 0, 0)
            )
        else:
            yield Record(name)  # Preparation reports what is wrong with its picture.
    if not images:
        raise DenseCapError(
            f"{file}: none of its pictures, such as {next(iter(ids))!r}, can be read under "
            f"{source.image_root}. Name their folder with --images DIR."
        )
    predictions, _ = read_predictions(file, images, "")
    for image in images:
        record = Record(image.file_name, image.width, image.height, ids[image.file_name])
        boxes, _, captions = predictions.get(image.id, ([], [], []))
        for box, caption in zip(boxes, captions, strict=True):
            reading.add(record, from_corners(*box), {"caption": caption})
        yield record
