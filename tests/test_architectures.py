"""Which architecture a config builds, and what each accepts."""

from pathlib import Path

import pytest
import torch
from deploy.graphs import PHOTO
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model as detectron2_build_model
from everyday.test_grounded import networks, picture, small_config, small_model  # noqa: F401
from helpers import WORDS, flat, model_input, tiny_config, write_dataset
from released.test_everyday_checkpoint import stored  # noqa: F401

from densecap_d2 import (
    DECODER_REGISTRY,
    ENCODER_REGISTRY,
    DenseCapError,
    DenseCaptioner,
    DenseCapTrainer,
    RegionEncoder,
    register_densecap_dataset,
)
from densecap_d2.architectures import build_model
from densecap_d2.checkpoint import ModelFile, save_model
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.decoders.lstm import LSTMDecoder
from densecap_d2.settings.reading import default_config, load_config
from densecap_d2.structures import Vocabulary

DECODER = "MODEL.DENSECAP.DECODER.NAME"


class OwnDecoder(LSTMDecoder):
    def searchable(self, regions):
        return regions._replace(fc7=None)


class OwnEncoder(RegionEncoder):
    def __init__(self, cfg, input_shape):
        super().__init__(cfg, input_shape)
        self.linear = torch.nn.Linear(self.grid_shape.channels, self.fc_dim + self.dim)

    def encode(self, grid, features, boxes):
        return self.linear(grid.mean(dim=(2, 3))).split([self.fc_dim, self.dim], dim=1)


@pytest.fixture(autouse=True)
def own_parts(monkeypatch):
    monkeypatch.setitem(DECODER_REGISTRY._obj_map, "OwnDecoder", OwnDecoder)
    monkeypatch.setitem(ENCODER_REGISTRY._obj_map, "OwnEncoder", OwnEncoder)


@pytest.fixture
def cocg(networks):  # noqa: F811
    """The state dict and the config of a small cocg."""
    return small_model(networks).state_dict(), small_config(networks)


@pytest.mark.parametrize(
    ("key", "fault"),
    [("finder.namer.queries", "missing"), ("describer.lstm.classifier.weight", "misshapen")],
)
@pytest.mark.parametrize("predictor", [DenseCaptioner, lambda cfg: DefaultPredictor(cfg)(PHOTO)])
def test_cocg_does_not_predict_with_a_tensor_left_random(cocg, tmp_path, key, fault, predictor):
    state, cfg = cocg
    tensor = state.pop(key)
    save_model(tmp_path / "m.pth", state if fault == "missing" else state | {key: tensor[1:]}, cfg)
    with pytest.raises(DenseCapError, match=rf"1 tensors are missing or of another shape \({key}"):
        predictor(ModelFile.read(tmp_path / "m.pth").config())


def test_cocg_without_weights_says_so(cocg):
    with pytest.raises(DenseCapError, match=r"MODEL\.WEIGHTS is empty"):
        DefaultPredictor(cocg[1])(PHOTO)


@pytest.mark.parametrize("build", [build_model, detectron2_build_model])
def test_a_config_that_builds_on_generals_can_name_another_decoder(networks, build):  # noqa: F811
    options = {"MODEL.VIT.NAME": networks / "siglip", "MODEL.VIT.LAYERS": [1, 2]}
    cfg = load_config("general_siglip", flat(options | {"MODEL.DEVICE": "cpu"}))
    cfg.merge_from_list([DECODER, "OwnDecoder"])
    model = build(cfg)
    assert (type(model), type(model.decoder)) == (DenseCapRCNN, OwnDecoder)


def test_only_the_papers_decoder_refuses_a_file_of_phrases():
    options = {"INPUT.DENSECAP.PHRASES": "phrases.txt"}
    model = build_model(tiny_config(options | {DECODER: "OwnDecoder"}), Vocabulary(WORDS))
    assert type(model.decoder) is OwnDecoder
    with pytest.raises(DenseCapError, match="LSTMDecoder does not learn from"):
        build_model(tiny_config(options), Vocabulary(WORDS))


def test_cocg_does_not_pass_over_a_users_roi_head(networks):  # noqa: F811
    with pytest.raises(DenseCapError, match="'OwnHeads', but cocg, detailed and general have no"):
        small_model(networks, {"MODEL.ROI_HEADS.NAME": "OwnHeads"})


def test_cocg_takes_an_encoder_that_gives_no_hint(networks, storage):  # noqa: F811
    model = small_model(networks, {"MODEL.DENSECAP.ENCODER.NAME": "OwnEncoder"})
    captions = model([picture()])[0]["instances"].pred_captions
    assert len(captions) > 0 and all(captions)
    truth = model_input(height=200, width=260)["instances"]
    sum(model.train()([picture() | {"instances": truth}]).values()).backward()
    assert model.encoder.linear.weight.grad.any()


def test_a_decoder_can_keep_any_field_out_of_a_search(model_file, tmp_path):
    cfg = tiny_config({DECODER: "OwnDecoder"})
    save_model(tmp_path / "own.pth", ModelFile.read(model_file).state, cfg)
    no_detector = ["MODEL.DENSECAP.DETECTOR.NAME", ""]
    own, plain = (
        DenseCaptioner.load(file, overrides=no_detector).find(PHOTO, "a red dog").to_dicts()
        for file in (tmp_path / "own.pth", model_file)
    )
    assert own == plain != []


def test_overrides_of_a_model_may_name_the_modules_of_format_1():
    file = ModelFile.read(Path(__file__).with_name("released") / "everyday_checkpoint.pth")
    cfg = file.config(["SOLVER.FROZEN_MODULES", ["backbone", "roi_heads.context"]])
    assert cfg.SOLVER.FROZEN_MODULES == ["backbone", "describer.context"]


def test_the_trainer_resumes_a_config_of_format_1_that_detectron2_read(stored):  # noqa: F811
    data = write_dataset(Path("data"), {1: [(5, 5, 50, 50, "a blorp on a table")]})
    register_densecap_dataset("data", data)
    Path("start.pth").write_bytes(Path("run/model_final.pth").read_bytes())
    (cfg := default_config()).merge_from_file("config.yaml")
    trainer = DenseCapTrainer(cfg)
    trainer.resume_or_load()
    assert trainer.start_iter == 2
