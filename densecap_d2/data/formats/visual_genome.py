"""Visual Genome's layout, in the spelling of any version."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ...structures import ImageId
from ..jsonio import expecting, first_of, read_entries, to_id, to_name, to_number, to_size
from ..records import Record, Region
from .reading import Reading

REGIONS, IMAGES = "region_descriptions", "image_data"
# What a version adds to those names. Version 1.4 has the regions of 1.2.
_MARKS = {"1.0": ("_v1", "_v1_0", "_v1.0"), "1.2": ("", "_v1_2", "_v1.2", "_v1_4", "_v1.4")}


def read(file: Path, reading: Reading) -> Iterator[Record]:
    """Without image_data.json, a picture is named by its image's id, and gives its own size."""
    images_file = images_file_of(file)
    images = _read_images(images_file, reading) if images_file else {}
    undescribed = dict(images)
    layout = "like {id, regions: [{x, y, width, height, phrase}]}"
    for number, entry in read_entries(file):
        with expecting(file, f"entry {number}", layout):
            image_id = to_id(first_of(entry, "id", "image_id"))
            regions = _regions(entry["regions"], reading)
        if images_file is None:
            yield Record(str(image_id), image_id=image_id, regions=regions)
        elif image_id in images:
            undescribed.pop(image_id, None)
            yield replace(images[image_id], regions=regions)
        else:
            reading.report.add(f"images that {images_file.name} does not list: dropped", image_id)
    yield from undescribed.values()


def find_file(folder: Path, kind: str, version: str) -> Path | None:
    """The file of `REGIONS` or of `IMAGES`: as it is downloaded, or unzipped."""
    marks = _MARKS["1.0" if version == "1.0" else "1.2"]
    endings = (".json", ".json.zip", ".zip")
    files = (folder / f"{kind}{mark}{ending}" for mark in marks for ending in endings)
    return next(filter(Path.is_file, files), None)


def download_name(kind: str, version: str) -> str:
    return f"{kind}{'_v1' if version == '1.0' else ''}.json.zip"


def images_file_of(regions_file: Path) -> Path | None:
    for version in _MARKS:
        if regions_file.name.startswith(tuple(f"{REGIONS}{mark}." for mark in _MARKS[version])):
            return find_file(regions_file.parent, IMAGES, version)
    return None


def _read_images(file: Path, reading: Reading) -> dict[ImageId, Record]:
    images: dict[ImageId, Record] = {}
    for number, entry in read_entries(file):
        with expecting(file, f"entry {number}", "like {image_id, width, height}"):
            given_id = first_of(entry, "image_id", "id")
            url = PurePosixPath(entry.get("url") or f"{given_id}.jpg")
            image = Record(
                to_name(entry.get("file_name") or url.name),
                *to_size(entry["width"], entry["height"]),
                image_id=(image_id := to_id(given_id)),
                coco_id=round(to_number(entry["coco_id"])) if entry.get("coco_id") else None,
            )
        if images.setdefault(image_id, image) is not image:
            reading.report.add(
                "duplicate image ids: the first is used", f"{image_id} in {file.name}"
            )
    return images


def _regions(entries: list[dict[str, Any]], reading: Reading) -> list[Region]:
    regions = []
    usual = 0
    for entry in entries:
        region_id = entry.get("region_id", entry.get("id"))
        x, y = to_number(entry["x"]), to_number(entry["y"])
        box = x, y, to_number(entry["width"]), to_number(entry["height"])
        if not reading.field and isinstance(phrase := entry.get("phrase"), str):
            regions.append((region_id, *box, phrase))  # The short way, as there are millions.
            usual += 1
        else:
            regions += reading.regions(box, entry, region_id)
    if usual:
        reading.used["phrase"] += usual
    return regions
