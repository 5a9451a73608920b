import pickle
import sys

import numpy as np
import pytest
import torch
import transformers
from detectron2 import model_zoo
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from helpers import read_json, reference, tiny_config, tiny_model

from densecap_d2 import DenseCapError
from densecap_d2.io.pictures import read_picture
from densecap_d2.modeling.detectors import ObjectDetector
from densecap_d2.settings.reading import default_config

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


@pytest.mark.parametrize("bfloat16", [False, True])
def test_hugging_face_detr_finds_the_reference_objects(monkeypatch, bfloat16):
    monkeypatch.setattr("densecap_d2.modeling.precision.has_native_bfloat16", lambda: True)
    data = reference("data/flickr-regions")
    expected = [o for o in read_json(data / "objects.json") if o["image_id"] == 10815824]
    options = {f"{DETECTOR}.NAME": "facebook/detr-resnet-50", f"{DETECTOR}.BFLOAT16": bfloat16}
    detector = ObjectDetector.from_config(tiny_config(options))
    found = detector(read_picture(data / "images/10815824.jpg"))
    assert found.pred_boxes.tensor.dtype == found.scores.dtype == torch.float
    assert ("bfloat16" in repr(detector)) == bfloat16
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


@pytest.mark.parametrize(
    ("pad_size", "expected"),
    [(None, [0, 0, 32, 24]), ({"height": 32, "width": 32}, [0, 0, 32, 32])],
)
def test_a_detector_with_a_largest_height_and_width(tmp_path, pad_size, expected):
    """Its one box is the top left quarter of whatever it is shown."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": [32, 32], "patch_size": 8}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_detection_tokens": 1}
    model = transformers.YolosForObjectDetection(transformers.YolosConfig(**sizes, **counts))
    torch.nn.init.zeros_(model.bbox_predictor.layers[-1].weight)
    model.bbox_predictor.layers[-1].bias.data = torch.tensor([0.25, 0.25, 0.5, 0.5]).logit()
    model.save_pretrained(tmp_path)
    size = {"max_height": 32, "max_width": 32}
    transformers.YolosImageProcessor(size=size, pad_size=pad_size).save_pretrained(tmp_path)
    found = ObjectDetector(str(tmp_path), "", 96, 128, 0.0, "cpu")(PICTURE)
    np.testing.assert_allclose(found.pred_boxes.tensor, [expected], atol=0.01)


def test_a_model_zoo_without_pkg_resources_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "pkg_resources", None)
    for name in ("detectron2.model_zoo", "detectron2.model_zoo.model_zoo"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(DenseCapError, match="setuptools<82"):
        ObjectDetector(ZOO, "", 64, 64, 0.3, "cpu")(PICTURE)
