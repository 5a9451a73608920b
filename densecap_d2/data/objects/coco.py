"""Reading COCO's ground-truth boxes, to use as context objects in place of a detector's."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from ...errors import DenseCapError
from ...io.jsonio import expecting
from ...structures import ImageId, to_corners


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
