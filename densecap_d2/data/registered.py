"""Checking the datasets that users put into Detectron2's catalog themselves."""

import logging
import math
import os
import reprlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from detectron2.data import MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import DenseCapError
from ..io.pictures import inspect_picture
from ..structures import ImageId, to_bbox
from .dataset_dicts import Annotations, DatasetDict, regions_of
from .prepare.box_checks import check_boxes
from .prepare.report import Report

logger = logging.getLogger(__name__)

# What each key of a record or an annotation must hold, in the words of an error message.
_EXPECTED = {
    "file_name": "the picture's path",
    "image_id": "a whole number or a string that no other picture has",
    "width": "the picture's width in pixels",
    "height": "the picture's height in pixels",
    "annotations": 'a list of dicts, each with "bbox", "bbox_mode" and "caption"',
    "bbox": "four finite numbers, in pixels",
    "bbox_mode": "BoxMode.XYXY_ABS or BoxMode.XYWH_ABS",
    "caption": "one string; for several phrases, repeat the annotation",
    "objects": "an array (K, 4) of x1, y1, x2, y2 in pixels",
    "object_names": 'a list with one name for each row of "objects"',
}
_BOX_LENGTHS = {BoxMode.XYXY_ABS: 4, BoxMode.XYWH_ABS: 4, BoxMode.XYWHA_ABS: 5}
# If over this share of the boxes end before they start, their "bbox_mode" is taken to be wrong.
_MOST_INVERTED = 0.25


def checked_records(name: str, records: Sequence[Any], scored: bool) -> list[DatasetDict]:
    """Check the keys and ids of a dataset's records, and return copies with Python's own types.

    Args:
        name: the dataset's name in the catalog.
        records: its dataset dicts.
        scored: whether it will be scored. Only training may list a picture more than once.
    """
    if not len(records):
        raise DenseCapError(f"The dataset {name!r} is empty. Its function must return a list.")
    images, first_with = [], dict[ImageId, int]()
    for number, record in enumerate(records):
        try:
            images.append(image := _checked_record(name, record))
        except ValueError as error:
            raise DenseCapError(f"{_place(name, number, record)}: {error}.") from error
        first = first_with.setdefault(image["image_id"], number)
        is_same_picture = images[first]["file_name"] == image["file_name"]
        if first != number and (scored or not is_same_picture):
            fix = "Merge the two records" if is_same_picture else "Give each picture its own id"
            raise DenseCapError(
                f'{_place(name, number, record)}: its "image_id", {image["image_id"]!r}, is also '
                f"that of record {first} ({images[first]['file_name']}). {fix}."
            )
    return images


def check_contents(name: str, images: list[DatasetDict]) -> None:
    """Check that every picture can be read, and that the boxes mean what "bbox_mode" says."""
    report = Report()
    _check_boxes(name, images, report)

    def sizes_of(number: int) -> tuple:
        try:
            return inspect_picture(images[number]["file_name"])
        except DenseCapError as error:
            raise DenseCapError(f"The dataset {name!r}, record {number}: {error}") from error

    with ThreadPoolExecutor() as pool:
        resized = [
            image["file_name"]
            for image, sizes in zip(images, pool.map(sizes_of, range(len(images))), strict=True)
            if (image["width"], image["height"]) not in sizes
        ]
    reason = 'pictures of another size than "width" and "height": resized to those'
    report.add_many(reason, len(resized), resized)
    if text := str(report):
        logger.warning("In the dataset %r:\n%s", name, text)


def _check_boxes(name: str, images: list[DatasetDict], report: Report) -> None:
    of_images = [regions_of(image).boxes for image in images]
    if not len(given := np.concatenate(of_images)):
        return
    ids = [image["image_id"] for image in images]
    sizes = np.array([(image["width"], image["height"]) for image in images])
    boxes, counts = given.copy(), np.array(list(map(len, of_images)))
    refusal = check_boxes(boxes, ids, sizes, counts, report)
    if (given[:, 2:] < given[:, :2]).any(axis=1).mean() > _MOST_INVERTED:
        refusal = "many boxes end before they start, as x, y, width, height do if read as corners."
    elif not refusal and len(zeroed := np.flatnonzero((boxes != given).any(axis=1))):
        image_id, box = ids[counts.cumsum().searchsorted(zeroed[0], "right")], given[zeroed[0]]
        refusal = f"the box {to_bbox(box)} of image {image_id!r} looks normalised to 0..1."
    if refusal:
        raise DenseCapError(
            f'The dataset {name!r}: {refusal} Check each "bbox" against its "bbox_mode".'
        )


def _place(name: str, number: int, record: Any) -> str:
    file = record.get("file_name") if isinstance(record, Mapping) else None
    return f"The dataset {name!r}, record {number}" + (f" ({file})" if file else "")


def _checked_record(name: str, record: Any) -> DatasetDict:
    if not isinstance(record, Mapping):
        raise ValueError(f"it is {reprlib.repr(record)}. Make it a dict")
    image = dict(record) | {
        "file_name": _read(record, "file_name", os.fsdecode),
        "image_id": _read(record, "image_id", _to_id),
        "width": _read(record, "width", _to_length),
        "height": _read(record, "height", _to_length),
    }
    if "objects" in record:
        image["objects"] = objects = _read(record, "objects", _to_boxes)
        if "object_names" in record:
            image["object_names"] = _read(record, "object_names", _to_names, len(objects))
    if "annotations" in record and not isinstance(record["annotations"], Annotations):
        annotations = _read(record, "annotations", lambda rows: [{**row} for row in rows])
        for number, annotation in enumerate(annotations):
            try:
                _check_annotation(name, annotation)
            except ValueError as error:
                raise ValueError(f"in annotation {number}, {error}") from error
        image["annotations"] = annotations
    return image


def _check_annotation(name: str, annotation: dict[str, Any]) -> None:
    """Check an annotation, and convert its values in place."""
    if annotation.get("iscrowd"):
        return
    if "caption" not in annotation and (file := MetadataCatalog.get(name).get("json_file")):
        raise ValueError(
            '"caption" is missing, since register_coco_instances does not read it. Call '
            f"register_densecap_dataset(NAME, {os.fspath(file)!r}, IMAGE_ROOT) instead"
        )
    annotation["caption"] = _read(annotation, "caption", _to_text)
    length = _read(annotation, "bbox_mode", lambda mode: _BOX_LENGTHS[BoxMode(int(mode))])
    annotation["bbox_mode"] = BoxMode(int(annotation["bbox_mode"]))
    annotation["bbox"] = _read(annotation, "bbox", _to_box, length)


def _read(entry: Mapping[str, Any], key: str, convert: Any, *more: Any) -> Any:
    """Return `convert(entry[key], *more)`, or raise a ValueError that names the key and the fix."""
    if key not in entry:
        raise ValueError(f'"{key}" is missing. Set it to {_EXPECTED[key]}')
    try:
        return convert(entry[key], *more)
    except (KeyError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        given = reprlib.repr(entry[key])
        raise ValueError(f'"{key}" is {given}. Set it to {_EXPECTED[key]}') from error


def _to_id(value: Any) -> ImageId:
    if isinstance(value, str):
        return str(value)
    if value != int(value):
        raise ValueError
    return int(value)


def _to_length(value: Any) -> int:
    if not 0 < value == int(value):
        raise ValueError
    return int(value)


def _to_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return str(value)


def _to_box(values: Any, length: int) -> list[float]:
    box = [float(value) for value in values]
    if isinstance(values, str) or len(box) != length or not all(map(math.isfinite, box)):
        raise ValueError
    return box


def _to_boxes(rows: Any) -> np.ndarray:
    return np.array([_to_box(row, 4) for row in rows]).reshape(-1, 4)


def _to_names(values: Any, count: int) -> list[str]:
    if isinstance(values, str) or len(values) not in (0, count):
        raise ValueError
    return list(map(str, values))
