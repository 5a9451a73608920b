"""Reading Visual Genome's layout, in the spelling of any version."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from .jsonio import expecting, first_of, read_entries, to_id, to_number, to_text
from .records import Record, Region
from .report import Report


def read_visual_genome(files: tuple[Path, ...], report: Report) -> Iterator[Record]:
    """`files` are region_descriptions.json and image_data.json."""
    regions_file, images_file = files
    images: dict = {}
    for number, entry in read_entries(images_file):
        with expecting(images_file, f"entry {number}", "like {image_id, width, height}"):
            image = _image(entry)
        if images.setdefault(image.image_id, image) is not image:
            report.add(
                "duplicate image ids: the first is used", f"{image.image_id} in {images_file.name}"
            )

    undescribed = dict(images)
    layout = "like {id, regions: [{x, y, width, height, phrase}]}"
    for number, entry in read_entries(regions_file):
        with expecting(regions_file, f"entry {number}", layout):
            image_id = to_id(first_of(entry, "id", "image_id"))
            regions = [_region(region) for region in entry["regions"]]
        if image_id in images:
            undescribed.pop(image_id, None)
            yield replace(images[image_id], regions=regions)
        else:
            report.add(f"images that {images_file.name} does not list: dropped", image_id)
    yield from undescribed.values()


def _image(entry: dict[str, Any]) -> Record:
    image_id = first_of(entry, "image_id", "id")
    url = PurePosixPath(entry.get("url") or f"{image_id}.jpg")
    return Record(
        image_id=to_id(image_id),
        file_name=to_text(entry.get("file_name") or url.name),
        width=round(to_number(entry["width"])),
        height=round(to_number(entry["height"])),
        coco_id=round(to_number(entry["coco_id"])) if entry.get("coco_id") else None,
    )


def _region(entry: dict[str, Any]) -> Region:
    return (
        entry.get("region_id", entry.get("id")),
        to_number(entry["x"]),
        to_number(entry["y"]),
        to_number(entry["width"]),
        to_number(entry["height"]),
        to_text(entry["phrase"]),
    )
