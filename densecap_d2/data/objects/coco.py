"""Reading COCO's own objects, to stand in for a detector's."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from ...errors import DenseCapError
from ...io.jsonio import expecting
from ...structures import ImageId, to_corners


def read_coco_objects(files: Sequence[Path]) -> dict[ImageId, np.ndarray]:
    """Read each COCO image's true boxes (K, 4), largest first, as fractions of its size."""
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
