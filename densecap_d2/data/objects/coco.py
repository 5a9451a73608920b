"""COCO's instances files: their true boxes as context objects, and a copy to train a detector."""

import io
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from ...errors import DenseCapError
from ...io.files import atomic_write
from ...io.jsonio import expecting, read_entries, to_id
from ...io.overwriting import publish
from ...structures import ImageId, to_corners
from ..prepare.index import Index


def read_coco_objects(files: Sequence[Path]) -> dict[ImageId, np.ndarray]:
    """Read the ground-truth boxes in COCO's instances files, without crowd annotations.

    Returns:
        For each COCO image id, an array (K, 4) of x1, y1, x2, y2 in fractions of the image's size,
        largest box first.
    """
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


def held_out_ids(index: Index) -> set[int]:
    """Return the COCO ids of a dataset's val and test images."""
    if ids := {i.coco_id for i in index.images if i.coco_id and i.split in ("val", "test")}:
        return ids
    raise DenseCapError(
        f"{index.source.root}: no val or test image has a coco_id. Give the folder of Visual "
        "Genome, with its image_data.json and its splits."
    )


def write_coco_without(file: Path, ids: Collection[ImageId], output: Path) -> tuple[int, int]:
    """Copy one of COCO's instances files, leaving out these images and their annotations.

    Returns:
        The number of images that are kept, and the number that are left out.
    """

    def kept(key: str, id_key: str) -> Iterator[dict]:
        for number, entry in read_entries(file, key):
            with expecting(file, f"entry {number} of {key}", f"an object with an {id_key}"):
                is_kept = to_id(entry[id_key]) not in ids
            if is_kept:
                yield entry

    header = {
        key: [row for _, row in read_entries(file, key)] for key in ("licenses", "categories")
    }
    total = sum(1 for _ in read_entries(file, "images"))
    if not (total and header["categories"]):
        raise DenseCapError(
            f"{file} lacks images or categories. Give one of COCO's instances files, such as "
            "instances_train2017.json from https://cocodataset.org."
        )
    if len(images := list(kept("images", "id"))) == total:
        raise DenseCapError(
            f"{file} has none of the {len(ids):,} val and test images, so there is nothing to "
            "leave out. Give COCO's original file, such as instances_train2017.json."
        )
    info = {"description": f"{file.name} without the val and test images of Visual Genome"}
    with atomic_write(output, publish) as out:  # The annotations take gigabytes as Python objects.
        start = json.dumps({"info": info, **header, "images": images}).removesuffix("}")
        out.write(f'{start}, "annotations": ['.encode())
        for number, annotation in enumerate(kept("annotations", "image_id")):
            out.write(b",\n" * bool(number) + json.dumps(annotation).encode())
        out.write(b"]}\n")
    return len(images), total - len(images)
