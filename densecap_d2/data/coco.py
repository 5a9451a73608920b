"""Reading COCO-style JSON: captioned regions (GRiT's layout), and COCO's own objects."""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from ..errors import DenseCapError
from ..structures import ImageId, to_corners
from .jsonio import expecting, read_entries, to_box, to_id, to_number, to_text
from .records import SPLITS, Record
from .report import Report


def read_coco(files: tuple[Path, ...], report: Report) -> Iterator[Record]:
    """Files named train.json, val.json and test.json are those splits."""
    for file in files:
        images = _read_images(file, report)
        for number, entry in read_entries(file, "annotations"):
            with expecting(file, f"annotation {number}", "like {image_id, bbox, caption}"):
                image_id, name = to_id(entry["image_id"]), f"{file.name}, annotation {number}"
                if to_number(entry.get("iscrowd") or 0):
                    report.add("crowd annotations: dropped", name)
                elif image_id not in images:
                    report.add("annotations of images that are not listed: dropped", name)
                else:
                    region = (entry.get("id"), *to_box(entry["bbox"]), to_text(entry["caption"]))
                    images[image_id].regions.append(region)
        for image in images.values():
            image.split = file.stem if file.stem in SPLITS else None
            yield image


def read_coco_objects(files: Sequence[Path]) -> dict[ImageId, np.ndarray]:
    """Each COCO image's true boxes (K, 4), largest first, as fractions of its width and height."""
    from pycocotools.coco import COCO

    objects = {}
    for file in files:
        if not file.is_file():
            raise DenseCapError(
                f"{file}: no such file. INPUT.DENSECAP.COCO_OBJECTS lists COCO's annotation files, "
                "such as instances_train2017.json from https://cocodataset.org."
            )
        with expecting(file, "as a whole", "one of COCO's instances files"):
            with redirect_stdout(io.StringIO()):
                coco = COCO(str(file))
            for image_id, image in coco.imgs.items():
                found = [a["bbox"] for a in coco.imgToAnns[image_id] if not a.get("iscrowd")]
                found.sort(key=lambda box: -box[2] * box[3])
                objects[image_id] = to_corners(found) / ([image["width"], image["height"]] * 2)
    return objects


def _read_images(file: Path, report: Report) -> dict[ImageId, Record]:
    images: dict[ImageId, Record] = {}
    for number, entry in read_entries(file, "images"):
        with expecting(file, f"image {number}", "like {id, file_name, width, height}"):
            width, height = (round(to_number(entry.get(key) or 0)) for key in ("width", "height"))
            image = Record(to_id(entry["id"]), to_text(entry["file_name"]), width, height)
        if images.setdefault(image.image_id, image) is not image:
            report.add("duplicate image ids: the first is used", f"{image.image_id} in {file.name}")
    if not images:
        raise DenseCapError(
            f'{file} lists no "images". A dataset in one JSON file needs "images" and '
            '"annotations", as in COCO. For Visual Genome\'s layout, give the folder.'
        )
    return images
