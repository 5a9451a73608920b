"""The shipped COCG. These download its backbone and its detector."""

from pathlib import Path

import numpy as np
import pytest
import skimage
from detectron2.engine import DefaultPredictor
from helpers import read_json, refusal, run

from densecap_d2 import DenseCaptioner, model_zoo
from densecap_d2.checkpoint import local_path
from densecap_d2.data.pictures import read_picture
from densecap_d2.modeling.context import ObjectLSTMContext

PHOTO = Path(skimage.data_dir, "coffee.png")
CUP = [170, 15, 410, 300]


@pytest.fixture(scope="module")
def captioner():
    return DenseCaptioner.load("cocg", "cpu")


def test_it_is_small_and_has_the_papers_design(captioner):
    assert local_path("cocg").stat().st_size <= 20e6
    head = captioner.model.roi_heads
    assert isinstance(head.context, ObjectLSTMContext) and not head.context.class_names
    assert head.decoder.entry.guided == tuple(head.decoder.lstms) == ("caption", "location")


def test_the_stock_predictor_the_class_and_the_command_agree_on_a_bare_photo(captioner, tmp_path):
    cfg = model_zoo.get_config("cocg", trained=True)
    cfg.MODEL.DEVICE = "cpu"
    found = DefaultPredictor(cfg)(read_picture(PHOTO))["instances"]
    assert found.pred_captions == captioner.describe(PHOTO, keep_all=True).captions

    shown = captioner.describe(PHOTO.read_bytes()).captions
    assert any("cup" in caption.split() for caption in shown[:3])
    run("predict", PHOTO, "--model", "cocg", "--device", "cpu", "--json", tmp_path / "found.json")
    assert [row["caption"] for row in read_json(tmp_path / "found.json")] == shown


def test_its_own_detector_finds_the_objects_and_they_reach_the_caption(captioner):
    explanation = captioner.explain(PHOTO, CUP)
    assert len(explanation.gates) == len(explanation.objects) > 2
    assert np.abs(explanation.objects - CUP).max(axis=1).min() < 20
    own, without = (
        captioner.describe(PHOTO, boxes=[CUP], objects=objects).caption_scores[0]
        for objects in (None, np.zeros((0, 4)))
    )
    assert abs(own - without) > 1e-3


def test_its_export_to_onnx_names_the_obstacle(tmp_path):
    assert "detector" in refusal("export", "cocg", "--output", tmp_path / "cocg.onnx")
