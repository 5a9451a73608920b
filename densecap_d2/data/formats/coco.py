"""COCO-style JSON, as GRiT, CVAT, Roboflow, MDETR and ControlCap write it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import DenseCapError
from ...io.jsonio import first_of, read_entries, to_id, to_name, to_number, to_size
from ...structures import ImageId
from ..records import Box, Record, check_region_count
from .reading import Reading
from .shapes import area_shows_corners, around_points, around_turned, from_corners, sized_box

_XYXY_ABS = 0  # Detectron2's `bbox_mode` for corners.


def read(file: Path, reading: Reading) -> Iterator[Record]:
    images, sentences = read_images(file, reading)
    # MDETR lists a picture once for each sentence about it.
    repeats = len({image.file_name for image in images.values()}) < len(images)

    for number, entry in read_entries(file, "annotations"):
        with reading.row(file, f"annotation {number}", "like {image_id, bbox, caption}"):
            image_id, name = to_id(entry["image_id"]), f"{file.name}, annotation {number}"
            if _is_crowd(entry):
                reading.report.add("crowd annotations: dropped", name)
                continue
            if image_id not in images:
                reading.report.add("annotations of images that are not listed: dropped", name)
                continue
            if image_id in sentences and not reading.captions.are_among(entry):
                alone = repeats and "tokens_positive" not in entry
                alone = alone and reading.once(_count_boxes, file)[str(entry["image_id"])] == 1
                if phrase := _phrase(sentences[image_id], entry, alone):
                    entry["caption"] = phrase
            if "category_id" in entry and not entry.get(reading.captions.settled):
                category = reading.once(_read_categories, file).get(str(entry["category_id"]))
                entry["category"] = entry.get("category") or category
            reading.add(images[image_id], _box(entry, reading), entry, entry.get("id"))
            check_region_count(file, image_id, len(images[image_id].regions))
    yield from images.values()


def read_images(file: Path, reading: Reading) -> tuple[dict[ImageId, Record], dict[ImageId, Any]]:
    """Read the "images" list of a COCO file.

    Returns:
        Two dicts by image id: a record without regions for every image, and the raw entry of each
        image that has a "caption" of its own, as in MDETR.
    """
    images: dict[ImageId, Record] = {}
    sentences = {}
    number = 0
    for number, entry in read_entries(file, "images"):
        with reading.row(file, f"image {number}", "like {id, file_name, width, height}"):
            image_id, name = to_id(entry["id"]), to_name(first_of(entry, "file_name", "coco_url"))
            image = Record(name, *to_size(entry.get("width"), entry.get("height")), image_id)
            if images.setdefault(image_id, image) is not image:
                reason = "duplicate image ids: the first is used"
                reading.report.add(reason, f"{image_id} in {file.name}")
            elif isinstance(entry.get("caption"), str):
                sentences[image_id] = entry
    if not number:
        raise DenseCapError(
            f'{file} lists no "images". COCO-style JSON needs them beside its "annotations", '
            "each like {id, file_name, width, height}."
        )
    return images, sentences


def _read_categories(file: Path, reading: Reading) -> dict[str, Any]:
    categories = (entry for _, entry in read_entries(file, "categories") if type(entry) is dict)
    return {str(entry.get("id")): entry.get("name") for entry in categories}


def _count_boxes(file: Path, reading: Reading) -> Counter[str]:
    annotations = (entry for _, entry in read_entries(file, "annotations") if type(entry) is dict)
    return Counter(str(entry.get("image_id")) for entry in annotations)


def _phrase(image: dict[str, Any], annotation: dict[str, Any], alone: bool) -> str:
    """Return the part of an image's caption that the box's `tokens_positive` marks, or "".

    The whole caption is returned for RefCOCO, and if `alone` is set, which means that the image
    entry exists only for this box.
    """
    sentence, spans = image["caption"], annotation.get("tokens_positive") or []
    if alone or "refcoco" in str(image.get("dataset_name")):
        return sentence
    try:
        pairs = spans if all(isinstance(span, list) for span in spans) else [spans]
        return " ".join(sentence[start:end] for start, end in sorted(pairs))
    except (TypeError, ValueError):
        raise ValueError(f"tokens_positive is {spans!r:.40}, and not [[start, end]]") from None


def _attributes(entry: dict[str, Any]) -> dict[str, Any]:
    return found if isinstance(found := entry.get("attributes"), dict) else {}


def _is_crowd(entry: dict[str, Any]) -> bool:
    """Tell whether an annotation marks a crowd.

    CVAT sets `iscrowd` on every mask and ellipse, so the flag is ignored in its exports, which are
    recognised by the attribute "occluded".
    """
    return bool(to_number(entry.get("iscrowd") or 0)) and "occluded" not in _attributes(entry)


def _box(entry: dict[str, Any], reading: Reading) -> Box:
    if not entry.get("bbox") and (outline := _outline(entry)):
        return outline
    box = sized_box(entry["bbox"])
    if entry.get("bbox_mode") == _XYXY_ABS or _holds_corners(box, entry):
        reading.note("A bbox is read as corners where its polygon, area or bbox_mode shows that.")
        return from_corners(*box)
    if isinstance(entry.get("segmentation"), dict):  # A mask's bbox already includes any rotation.
        return box
    return around_turned(box, to_number(_attributes(entry).get("rotation") or 0))


def _holds_corners(box: Box, entry: dict[str, Any]) -> bool:
    corners = from_corners(*box)
    outline = min(corners[2:]) > 0 and _outline(entry)
    if not outline:
        return not entry.get("segmentation") and area_shows_corners(box, entry.get("area"))
    as_corners, as_given = (
        max(abs(a - b) for a, b in zip(reading, outline, strict=True)) for reading in (corners, box)
    )
    return as_corners <= 1 < as_given


def _outline(entry: dict[str, Any]) -> Box | None:
    """Return the box around an annotation's polygons, or None if it has none."""
    polygons = entry.get("segmentation")
    if not polygons or not isinstance(polygons, list):
        return None
    values = [v for part in polygons for v in (part if isinstance(part, list) else [part])]
    if not values or len(values) % 2 or any(isinstance(value, list | dict) for value in values):
        return None
    return around_points(zip(values[::2], values[1::2], strict=True))
