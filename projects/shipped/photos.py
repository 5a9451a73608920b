"""Reads the training photos with the labels that people gave them, and writes new labels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from words import renamed, split

from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.io.files import write_json
from densecap_d2.io.jsonio import read_entries
from densecap_d2.structures import Names, Regions, to_bbox, to_corners

FLICKR_PHOTOS = 3500  # More photos would bias the model towards people and dogs.

Photos = list[tuple[str, Regions]]
Labelled = Iterator[tuple[str, tuple[int, int], Regions]]  # A picture's path, size and regions.


def classed_photos(folder: Path, source: str) -> Photos:
    """Read the training photos that have boxes from `source`, which is "coco" or "ade20k".

    Each photo is a path and the boxes from that source, with class names as their phrases.
    """
    index = open_index(find_source(folder))
    paths = {image.id: path for image, path in index.with_pictures() if image.split == "train"}
    photos = []
    for _, image in read_entries(folder / "region_descriptions.json"):
        rows = [region for region in image["regions"] if region["source"] == source]
        if rows and image["id"] in paths:
            boxes = to_corners([[r["x"], r["y"], r["width"], r["height"]] for r in rows])
            photos.append((paths[image["id"]], Regions(boxes, [r["phrase"] for r in rows])))
    return photos


def flickr_photos(folder: Path, names: Names) -> Photos:
    """Read Flickr's training photos, and keep the phrases that contain one of the `names`.

    A phrase of one or two words is dropped if a longer phrase has nearly the same box.
    """
    index, photos = open_index(find_source(folder)), []
    training = sorted((i.id, i, path) for i, path in index.with_pictures() if i.split == "train")
    for _, image, path in training[:FLICKR_PHOTOS]:
        boxes, phrases = index.regions(image)
        regions = Regions(boxes, [renamed(phrase, names) for phrase in phrases])
        regions = regions.select(
            np.array([bool(names.mentions(split(p))) for p in regions.phrases], bool)
        )
        short = np.array([len(split(phrase)) < 3 for phrase in regions.phrases], bool)
        said_better = (pairwise_iou(regions.boxes, regions.boxes[~short], 0) > 0.7).any(axis=1)
        photos.append((path, regions.select(~(short & said_better))))
    return photos


def write_dataset(file: Path, photos: Labelled) -> None:
    """Write labels in COCO's style, with file names relative to the pictures' folder."""
    images, annotations = [], []
    for number, (path, (width, height), regions) in enumerate(photos):
        images.append(
            {"id": number, "file_name": Path(path).name, "width": width, "height": height}
        )
        annotations += [
            {"image_id": number, "bbox": to_bbox(box), "caption": phrase}
            for box, phrase in zip(*regions, strict=True)
        ]
    write_json(file.with_name("splits.json"), {"train": list(range(len(images)))})
    write_json(file, {"images": images, "annotations": annotations})
