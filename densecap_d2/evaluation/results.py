"""The layouts of predictions files: ours, DenseCap's, its PyTorch port's, JIVC's and GRiT's."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..data.formats import TABLE_SUFFIXES, Reading
from ..data.formats.box_list import regions_in
from ..data.formats.captions import plain
from ..data.formats.shapes import from_corners
from ..data.formats.table import PICTURE_ID, read_box_rows
from ..data.records import Box, to_identity, to_video_frame
from ..io.jsonio import (
    expecting,
    first_of,
    is_list,
    read_json,
    read_lines,
    to_box,
    to_id,
    to_number,
    to_text,
)
from ..structures import ImageId
from .protocols import FCLN_SIDE

logger = logging.getLogger(__name__)

_DENSECAP_SETTINGS = {
    "num_proposals": "proposals",
    "rpn_nms_thresh": "proposal NMS",
    "final_nms_thresh": "final NMS",
}


class Frame(NamedTuple):
    """Describes the coordinates of boxes that were predicted on a resized picture."""

    long_side: float
    origin: int  # The coordinate of the first pixel: 0 or 1.


class Row(NamedTuple):
    image_id: ImageId | None
    file_name: str
    box: Box
    score: float | None
    caption: str
    frame: Frame | None = None  # None for original pixels.
    identity: str | None = None  # The hash that the picture's file had, if it is stated.
    video_frame: int | None = None


def settings_file(predictions: Path) -> Path:
    """Return the file in which the evaluator notes the settings of these predictions."""
    return predictions.with_suffix(".settings.json")


def read_rows(file: Path) -> tuple[Iterator[Row], dict[str, Any]]:
    """Read a file's predictions in its own order, and their settings if they are known."""
    if file.suffix.lower() in TABLE_SUFFIXES:
        return _table_rows(file), {}
    if file.suffix.lower() in (".jsonl", ".ndjson") or is_list(file):
        notes, settings = settings_file(file), {}
        if notes.is_file():
            with expecting(notes, "as a whole", "like {proposals: 300}"):
                settings = dict(read_json(notes).items())
        return _list_rows(file), settings

    content = read_json(file)
    layouts = (
        "a list of predictions, or the results of DenseCap, its PyTorch port, JIVC or Florence-2"
    )
    with expecting(file, "as a whole", layouts):
        if "results" not in content:
            return iter(list(_rows_by_picture(content))), {}
        options = content.get("opt") or {}
        settings = {name: options[k] for k, name in _DENSECAP_SETTINGS.items() if k in options}
        if (side := to_number(options.get("image_size", FCLN_SIDE))) < 1:
            raise ValueError(f"opt.image_size is {side:g}")
        return iter(list(_densecap_rows(content["results"], Frame(side, 1)))), settings


def _list_rows(file: Path) -> Iterator[Row]:
    layout = "like {image_id or file_name, bbox: [x, y, w, h], score, caption}"
    for number, line in read_lines(file):
        with expecting(file, f"entry {number}", layout):
            rows = list(map(_list_row, regions_in(line)))
        yield from (_of_picture(row, line.get("picture"), line.get("frame")) for row in rows)


def _of_picture(row: Row, identity: object, frame: object) -> Row:
    """Add what `predict` states about the row's picture, if these values are that."""
    if identity is None and frame is None:
        return row
    return row._replace(
        identity=to_identity(identity, row.file_name), video_frame=to_video_frame(frame)
    )


def _list_row(entry: Mapping[str, Any]) -> Row:
    name = to_text(entry.get("file_name"))
    return Row(
        image_id=None if name and "image_id" not in entry else to_id(entry["image_id"]),
        file_name=name,
        box=to_box(entry["bbox"]),
        score=to_number(entry["score"]) if "score" in entry else None,
        caption=to_text(first_of(entry, "caption", "object_descriptions")),
        frame=Frame(FCLN_SIDE, 0) if "object_descriptions" in entry else None,  # GRiT's
    )


def _table_rows(file: Path) -> Iterator[Row]:
    reading = Reading()
    for line, name, _, box, fields in read_box_rows(file, reading):
        cells = {plain(column): cell for column, cell in fields.items()}
        with expecting(file, f"line {line}", "a row with a caption, and perhaps a score"):
            score = to_number(cells["score"].replace(",", ".")) if cells.get("score") else None
            caption = cells["caption"]
        if box:
            row = Row(None, name, box, score, caption)
            yield _of_picture(row, cells.get(plain(PICTURE_ID)), cells.get("frame"))
    for note in reading.notes:
        logger.warning(note)


def _densecap_rows(results: list[Any], frame: Frame) -> Iterator[Row]:
    for image in results:
        name = to_text(image["img_name"])
        for box, score, caption in _parallel(image, "scores"):
            yield Row(None, name, box, score, caption, frame)


def _rows_by_picture(content: Mapping[str, Any]) -> Iterator[Row]:
    """Yield the rows of a file that is keyed by picture name.

    Each value is JIVC's dict of parallel lists, or the list of regions of DenseCap's PyTorch port.
    """
    for name, image in content.items():
        if isinstance(image, list):
            for region in image:
                score = to_number(region["score"]) if "score" in region else None
                box = from_corners(*to_box(region["box"]))
                yield Row(None, name, box, score, to_text(first_of(region, "cap", "caption")))
        else:
            for box, score, caption in _parallel(image, "logprobs"):
                yield Row(None, name, from_corners(*box), score, caption)


def _parallel(image: Mapping[str, Any], key: str) -> Iterator[tuple[Box, float | None, str]]:
    boxes, captions = image["boxes"], image["captions"]
    given = image.get(key, image.get("scores"))
    scores = [None] * len(boxes) if given is None else list(map(to_number, given))
    if not len(boxes) == len(scores) == len(captions):
        raise ValueError(f"an image's boxes, {key} and captions differ in number")
    return zip(map(to_box, boxes), scores, map(to_text, captions), strict=True)
