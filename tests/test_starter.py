"""The shipped model, and files that its config wrote."""

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import WORDS, model_input
from matplotlib.cbook import get_sample_data
from PIL import Image

from densecap_d2 import DenseCaptioner
from densecap_d2.config import load_config
from densecap_d2.engine.model_file import save_model
from densecap_d2.engine.warm_start import initialise
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.weights import STARTER, local_path
from densecap_d2.structures import Vocabulary


@pytest.fixture(scope="module")
def photo():
    with get_sample_data("grace_hopper.jpg") as file:
        return Image.open(file).convert("RGB")


@pytest.fixture(scope="module")
def captioner():
    return DenseCaptioner.load(device="cpu")


def test_the_shipped_file_is_small_and_runs_with_its_config_in_the_stock_predictor(
    captioner, photo
):
    file = local_path(STARTER)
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


def test_a_model_whose_neck_reads_no_colours_runs_unchanged_in_one_that_does(tmp_path):
    narrow = ["MODEL.ROI_BOX_HEAD.FC_DIM", "16", "MODEL.DENSECAP.DIM", "8", "MODEL.DEVICE", "cpu"]
    blind = load_config("starter_dinov2", [*narrow, "MODEL.DINOV2.NECK_COLOUR", "False"])
    del blind.MODEL.DINOV2["NECK_COLOUR"]  # A file may lack the option.
    state = DenseCapRCNN(load_config("starter_dinov2", narrow), vocabulary=Vocabulary(WORDS))
    state = {key: value for key, value in state.state_dict().items() if "tint" not in key}
    save_model(tmp_path / "model.pth", state, blind)

    cfg = load_config("starter_dinov2", [*narrow, "MODEL.WEIGHTS", str(tmp_path / "model.pth")])
    tuned = DenseCapRCNN(cfg, vocabulary=Vocabulary(WORDS)).eval()
    initialise(cfg, tuned)
    images = tuned.preprocess_image([model_input()]).tensor
    expected = DenseCaptioner.load(tmp_path / "model.pth", "cpu").model.backbone(images)["p4"]
    for model in (tuned, DefaultPredictor(cfg).model):
        torch.testing.assert_close(model.backbone(images)["p4"], expected)
    DefaultPredictor(cfg).model.check_weights()
