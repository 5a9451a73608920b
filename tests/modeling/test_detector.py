import pickle

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from helpers import read_json, reference, tiny_config, tiny_model

from densecap_d2 import DenseCapError
from densecap_d2.config import default_config
from densecap_d2.data.pictures import read_picture
from densecap_d2.modeling.detector import ObjectDetector

DETECTOR = "MODEL.DENSECAP.DETECTOR"
ZOO = default_config().MODEL.DENSECAP.DETECTOR.NAME
PICTURE = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)


def test_the_default_detector_equals_detectron2s_own_predictor(tmp_path):
    """On the real R101 architecture, with random weights."""
    cfg = model_zoo.get_config(ZOO)
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "INPUT.MIN_SIZE_TEST", 96])
    cfg.MODEL.WEIGHTS, cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = str(tmp_path / "r101.pth"), 0.01
    state = build_model(cfg).state_dict()
    state = {
        k: v * 0.01 if k.endswith("conv3.norm.weight") or "stem.conv1.w" in k else v
        for k, v in state.items()
    }
    torch.save({"model": state}, cfg.MODEL.WEIGHTS)
    expected = DefaultPredictor(cfg)(PICTURE)["instances"]

    options = {"NAME": ZOO, "WEIGHTS": cfg.MODEL.WEIGHTS, "MIN_SIZE": 96, "SCORE_THRESH": 0.01}
    model = tiny_model({f"{DETECTOR}.{key}": value for key, value in options.items()})
    found = model.detector(PICTURE)
    assert len(found) == len(expected) > 0
    torch.testing.assert_close(found.pred_boxes.tensor, expected.pred_boxes.tensor)
    assert all(label[0].isalpha() for label in found.labels)
    assert model.state_dict().keys() == tiny_model().state_dict().keys()


def test_hugging_face_detr_finds_the_reference_objects():
    data = reference("data/flickr-regions")
    expected = [o for o in read_json(data / "objects.json") if o["image_id"] == 10815824]
    detector = ObjectDetector.from_config(
        tiny_config({f"{DETECTOR}.NAME": "facebook/detr-resnet-50"})
    )
    found = detector(read_picture(data / "images/10815824.jpg"))
    x, y, width, height = expected[0]["bbox"]
    distances = (
        (found.pred_boxes.tensor - torch.tensor([x, y, x + width, y + height])).abs().amax(1)
    )
    assert distances.min() < 2 and found.labels[distances.argmin()] == expected[0]["label"]
    assert found.scores.tolist() == sorted(found.scores.tolist(), reverse=True)


def test_a_detector_that_cannot_load_says_so(tmp_path):
    torch.save({"model": {}}, tmp_path / "empty.pth")
    (tmp_path / "code.pkl").write_bytes(pickle.dumps({"model": print}))
    small = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
    for name, weights, message in [
        ("COCO-Detection/nothing.yaml", "", "neither a file nor"),
        (small, str(tmp_path / "empty.pth"), "lacks"),
        (small, str(tmp_path / "code.pkl"), "pickled code"),
        (small, str(tmp_path / "absent.pth"), "absent.pth"),
        (str(tmp_path), "", "huggingface.co"),
    ]:
        with pytest.raises(DenseCapError, match=message):
            ObjectDetector(name, weights, 64, 64, 0.3, "cpu")(PICTURE)
