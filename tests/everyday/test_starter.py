"""The starter model, and files that its config wrote."""

import runpy
from argparse import Namespace

import numpy as np
import pytest
from detectron2.engine import DefaultPredictor
from helpers import ROOT, WORDS, flat, write_dataset
from matplotlib.cbook import get_sample_data
from PIL import Image

from densecap_d2 import DenseCaptioner
from densecap_d2.checkpoint import ModelFile, local_path
from densecap_d2.checkpoint.model_file import save_model
from densecap_d2.checkpoint.warm_start import initialise
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Vocabulary


@pytest.fixture(scope="module")
def photo():
    with get_sample_data("grace_hopper.jpg") as file:
        return Image.open(file).convert("RGB")


@pytest.fixture(scope="module")
def captioner():
    return DenseCaptioner.load("starter", "cpu")


def test_the_shipped_file_is_small_and_runs_with_its_config_in_the_stock_predictor(
    captioner, photo
):
    file = local_path("starter")
    assert file.stat().st_size <= 20e6
    cfg = load_config("starter_dinov2", ["MODEL.WEIGHTS", str(file), "MODEL.DEVICE", "cpu"])
    found = DefaultPredictor(cfg)(np.array(photo)[:, :, ::-1])["instances"]
    assert found.pred_captions == captioner.describe(photo, keep_all=True).captions
    assert 0 < len(captioner.describe(photo)) < len(found)


def test_a_12_megapixel_photo_gives_the_regions_of_a_small_copy(captioner, photo):
    large = np.array(photo.resize((3200, 3750)))[:, :, ::-1]
    grain = np.random.default_rng(0).integers(-30, 31, (3750, 3200, 1), dtype=np.int16)
    large = (large + grain).clip(0, 255).astype(np.uint8)
    small = Image.fromarray(large[:, :, ::-1]).resize((512, 600), Image.Resampling.LANCZOS)
    expected, found = captioner.describe(small, top_k=2), captioner.describe(large, top_k=4)
    assert (pairwise_iou(expected.boxes * 6.25, found.boxes, 0).max(axis=1) > 0.8).all()
    assert set(expected.captions) & set(found.captions)


def test_the_recipe_stops_its_first_stage_early_and_ends_with_a_model(tmp_path, photo):
    data = write_dataset(tmp_path / "data", {1: [(5, 5, 50, 20, "a dog")]}, size=(256, 32))
    options = {"SOLVER.MAX_ITER": 3, "SOLVER.IMS_PER_BATCH": 1, "OUTPUT_DIR": tmp_path}
    options["SOLVER.FEATURE_CACHE"] = tmp_path / "cache"
    recipe = runpy.run_path(str(ROOT / "projects/shipped/train_starter.py"))["run"]
    recipe(Namespace(data=data, opts=list(map(str, flat(options)))))

    first = ModelFile.read(tmp_path / "first/model_final.pth")
    assert (first.contents["iteration"] + 1, first.config().SOLVER.MAX_ITER) == (2, 5)
    made = DenseCaptioner.load(tmp_path / "starter.pth", "cpu")
    assert made.cfg.MODEL.DENSECAP.HINT_FEATURES and made.describe(photo, keep_all=True).captions


def test_a_model_without_the_optional_layers_runs_unchanged_in_a_config_with_them(tmp_path, photo):
    narrow = ["MODEL.ROI_BOX_HEAD.FC_DIM", "16", "MODEL.DENSECAP.DIM", "8", "MODEL.DEVICE", "cpu"]
    without = ["MODEL.DINOV2.NECK_COLOUR", "False", "MODEL.DENSECAP.HINT_FEATURES", "[]"]
    cfg, file = load_config("starter_dinov2", narrow + without), tmp_path / "model.pth"
    state = DenseCapRCNN(cfg, vocabulary=Vocabulary(WORDS)).state_dict()
    del (
        cfg.MODEL.DINOV2["NECK_COLOUR"],
        cfg.MODEL.DENSECAP["HINT_FEATURES"],
    )  # A file may lack them.
    save_model(file, state, cfg)
    bgr = np.array(photo)[:, :, ::-1]
    expected = DenseCaptioner.load(file, "cpu").describe(bgr, keep_all=True)

    cfg = load_config("starter_dinov2", [*narrow, "MODEL.WEIGHTS", str(file)])
    found = DefaultPredictor(cfg)(bgr)["instances"]
    np.testing.assert_allclose(found.caption_scores, expected.caption_scores, atol=1e-5)
    np.testing.assert_allclose(found.pred_boxes.tensor, expected.boxes, atol=1e-2)

    tuned = DenseCapRCNN(cfg, vocabulary=Vocabulary(WORDS))
    new = initialise(cfg, tuned)
    assert len(new) == 4 and not any(tuned.state_dict()[key].any() for key in new)
