import numpy as np
import pytest
from detectron2.data import transforms as T
from detectron2.structures import BoxMode
from helpers import tiny_config, write_picture
from PIL import Image

from densecap_d2 import DenseCapMapper
from densecap_d2.io.pictures import read_picture


@pytest.fixture
def image(tmp_path):
    def annotation(bbox, caption):
        return {"bbox": bbox, "bbox_mode": BoxMode.XYWH_ABS, "caption": caption}

    return {
        "file_name": write_picture(tmp_path / "1.png"),
        "width": 100,
        "height": 80,
        "annotations": [
            annotation([10, 20, 30, 40], "Left hand, right of a leftover"),
            annotation([10, 20, 30, 40], "too " * 10 + "long"),
        ],
        "objects": np.array([[0, 0, 50, 90], [120, 0, 130, 9]]),
    }


@pytest.mark.parametrize(
    ("swap", "caption"),
    [(True, "right hand, left of a leftover"), (False, "Left hand, right of a leftover")],
)
def test_regions_and_objects_follow_resizing_and_flipping(image, swap, caption):
    cfg = tiny_config({"INPUT.DENSECAP.FLIP_WORDS": swap})
    x = DenseCapMapper(cfg, is_train=True, augmentations=[T.Resize((40, 50)), T.RandomFlip(1)])(
        image
    )
    assert x["image"].shape == (3, 40, 50)
    assert x["instances"].gt_boxes.tensor.tolist() == [[30, 10, 45, 30]]
    assert x["instances"].gt_captions == [caption]
    assert x["objects"].tensor.tolist() == [[25, 0, 50, 40]]


def test_evaluation_gets_objects_but_no_regions(image):
    x = DenseCapMapper(tiny_config(), is_train=False)(image)
    assert "instances" not in x and x["objects"].tensor.tolist() == [[0, 0, 40, 64]]


def test_a_picture_is_brought_to_the_size_it_was_labelled_at(tmp_path):
    (exif := Image.Exif())[274] = 6
    turned = write_picture(tmp_path / "turned.png", exif=exif)
    stored = read_picture(write_picture(tmp_path / "plain.png"))
    assert (read_picture(turned, (100, 80)) == stored).all()
    assert (read_picture(turned, (80, 100)) == np.rot90(stored, -1)).all()
    assert read_picture(turned, (40, 50)).shape == (50, 40, 3)
