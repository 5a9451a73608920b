"""Visual Genome's JSON in all its versions, and its flat and one-file-per-picture variants."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ...io.jsonio import MALFORMED, first_of, misfit, read_entries, to_id, to_number
from ...structures import ImageId
from ..records import Record
from .entries import as_objects, entries
from .entry_picture import record_of
from .reading import Reading

REGIONS, IMAGES = "region_descriptions", "image_data"
# The suffixes of those file names in each version. Version 1.4 has the regions of 1.2.
_MARKS = {"1.0": ("_v1", "_v1_0", "_v1.0"), "1.2": ("", "_v1_2", "_v1.2", "_v1_4", "_v1.4")}
_LAYOUT = "like {id, regions: [{x, y, width, height, phrase}]}"
_FLAT_LAYOUT = "like {image_id, x, y, width, height, phrase}"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    """Read a list of images with their regions.

    Pictures' names and sizes come from image_data.json, or from the entries if there is none.
    """
    if (images_file := images_file_of(file)) is None:
        yield from _described(file, reading, {})
        return
    images = _read_images(images_file, reading)
    undescribed = dict(images)
    for record in _described(file, reading, images):
        if record.image_id in images:
            undescribed.pop(record.image_id, None)
            yield record
        else:
            reason = f"images that {images_file.name} does not list: dropped"
            reading.report.add(reason, record.image_id)
    yield from undescribed.values()


def read_one_image(file: Path, reading: Reading) -> Iterator[Record]:
    """Read a file of {id, regions} for a single picture."""
    return _described(file, reading, _images_near(file, reading))


def read_flat(file: Path, reading: Reading) -> Iterator[Record]:
    """Read a list of regions that each name their image, as Visual Genome's API gives them."""
    images, records = _images_near(file, reading), dict[ImageId, Record]()
    for place, entry in entries(file, reading):
        with reading.row(file, place, _FLAT_LAYOUT):
            for region in entry.get("results", [entry]):  # The API also answers in pages.
                with reading.row(file, place, _FLAT_LAYOUT):
                    key = to_id(first_of(region, "file_name", "image_id", "image"))
                    if key not in records:
                        # A region's id, width and height are not its picture's.
                        named = {"id": key} if isinstance(key, int) else {"file_name": key}
                        records[key] = _record(named, reading, images)
                    fields = {k: v for k, v in region.items() if k not in ("file_name", "image")}
                    _add_regions(records[key], [fields], reading, file, place)
    yield from records.values()


def find_file(folder: Path, kind: str, version: str) -> Path | None:
    """Find a version's file in `folder`, zipped or not. `kind` is `REGIONS` or `IMAGES`."""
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


def companions(file: Path) -> list[Path]:
    """Return a list with the image_data file that matches a region_descriptions file, or []."""
    return list(filter(None, [images_file_of(file)]))


def companions_near(file: Path) -> list[Path]:
    """Return the image_data.json beside a file or beside its folder, if there is one."""
    files = (folder / f"{IMAGES}.json" for folder in (file.parent, file.parent.parent))
    return list(filter(Path.is_file, files))[:1]


def _images_near(file: Path, reading: Reading) -> dict[ImageId, Record]:
    return reading.once(_read_images, near[0]) if (near := companions_near(file)) else {}


def _read_images(file: Path, reading: Reading) -> dict[ImageId, Record]:
    images: dict[ImageId, Record] = {}
    for number, entry in read_entries(file):
        with reading.row(file, f"entry {number}", "like {image_id, width, height}"):
            given_id = first_of(entry, "image_id", "id")
            url = entry.get("url") or f"{given_id}.jpg"
            image = _record(entry | {"id": given_id, "url": url}, reading, {})
            if images.setdefault(image_id := to_id(given_id), image) is not image:
                reason = "duplicate image ids: the first is used"
                reading.report.add(reason, f"{image_id} in {file.name}")
    return images


def _described(file: Path, reading: Reading, images: dict[ImageId, Record]) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            regions = as_objects(entry["regions"], "x")
            if regions and "id" not in entry and "image_id" not in entry:
                entry["id"] = regions[0].get("image_id")
            record = _record(entry, reading, images)
            _add_regions(record, regions, reading, file, place)
            yield record


def _record(entry: dict[str, Any], reading: Reading, images: dict[ImageId, Record]) -> Record:
    """Return a record without regions. A picture that has no name is named by its image's id."""
    given_id = next((entry[key] for key in ("id", "image_id") if entry.get(key) is not None), None)
    image_id = None if given_id is None else to_id(given_id)
    if image_id in images:
        return replace(images[image_id], regions=[])
    name = PurePosixPath(entry["url"]).name if entry.get("url") else given_id
    record = record_of(entry, reading, default=None if name is None else str(name))
    record.image_id = image_id
    record.coco_id = round(to_number(entry["coco_id"])) if entry.get("coco_id") else None
    return record


def _add_regions(
    record: Record, regions: list[dict[str, Any]], reading: Reading, file: Path, place: str
) -> None:
    """Append regions to `record`, by a fast path where it can, as Visual Genome has millions."""
    for entry in regions:
        try:
            region_id = entry.get("region_id", entry.get("id"))
            short = "width" not in entry and "w" in entry  # Visual Genome's objects use w and h.
            width, height = ("w", "h") if short else ("width", "height")
            x, y = to_number(entry["x"]), to_number(entry["y"])
            box = x, y, to_number(entry[width]), to_number(entry[height])
        except MALFORMED as error:
            reading.drop(misfit(file, place, _LAYOUT, error))
            continue
        if phrase := reading.captions.settled_text(entry):
            record.regions.append((region_id, *box, phrase))
        else:
            reading.add(record, box, entry, region_id)
