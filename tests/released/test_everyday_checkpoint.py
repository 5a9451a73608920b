"""Commit f762ab0 wrote this checkpoint of a small cocg, whose parts were all under `roi_heads`.

Its entry "momentum_sums" was added for these tests, and sums each parameter's state in AdamW.
"""

import math
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from deploy.graphs import PHOTO
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from everyday.test_grounded import networks  # noqa: F401
from helpers import WORDS, flat, write_dataset

from densecap_d2 import (
    DenseCaptioner,
    DenseCapTrainer,
    add_densecap_config,
    model_zoo,
    register_densecap_dataset,
)
from densecap_d2.architectures import build_model
from densecap_d2.checkpoint import ModelFile, save_model
from densecap_d2.checkpoint.warm_start import initialise
from densecap_d2.settings.migration import to_everyday_key
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Vocabulary

FILE = Path(__file__).with_name("everyday_checkpoint.pth")
THRESHOLD = "TEST.SHOWN.SEARCH_THRESH"


@pytest.fixture
def stored(networks, tmp_path, monkeypatch):  # noqa: F811
    """The checkpoint's contents. The current folder has its run, its config and its networks."""
    monkeypatch.chdir(tmp_path)
    for name in ("siglip", "owl"):
        Path(name).symlink_to(networks / name)
    contents = torch.load(FILE)
    Path("run").mkdir()
    shutil.copy(FILE, "run/model_final.pth")
    Path("run/last_checkpoint").write_text("model_final.pth")
    Path("config.yaml").write_text(contents["config"])
    return contents


def test_it_resumes_with_each_parameters_own_momentum(stored):
    data = write_dataset(Path("data"), {1: [(5, 5, 50, 50, "a blorp on a table")]})
    register_densecap_dataset("data", data)
    shutil.copy(FILE, "start.pth")  # The run takes its names from the model that it began with.
    trainer = DenseCapTrainer(load_config("config.yaml", flat({"SOLVER.MAX_ITER": 3})))
    trainer.resume_or_load()
    states, parameters = trainer.optimizer.state, dict(trainer.bare_model.named_parameters())
    sums = {
        name: float(states[p]["exp_avg"].sum()) for name, p in parameters.items() if p in states
    }
    assert sums == pytest.approx(
        {to_everyday_key(k): v for k, v in stored["momentum_sums"].items()}
    )
    assert not parameters["describer.mentions.chooser.layout.weight"].requires_grad

    trainer.train()
    after = ModelFile.read(Path("run/model_final.pth")).contents
    assert (stored["densecap_d2_format"], after["densecap_d2_format"]) == (1, 2)
    assert after["iteration"] == 2
    assert after["model"].keys() == set(map(to_everyday_key, stored["model"]))


def test_detectron2s_own_tools_read_its_config_and_weights(stored):
    add_densecap_config(cfg := get_cfg())
    cfg.merge_from_file("config.yaml")
    cfg.MODEL.WEIGHTS = str(FILE)
    assert cfg.MODEL.META_ARCHITECTURE == "DenseCapRCNN"
    found, captioner = DefaultPredictor(cfg)(PHOTO)["instances"], DenseCaptioner.load(FILE)
    assert found.pred_captions == captioner.describe(PHOTO, keep_all=True).captions != []
    upgraded = model_zoo.get_config("config.yaml").MODEL
    assert upgraded.META_ARCHITECTURE == captioner.cfg.MODEL.META_ARCHITECTURE == "EverydayRCNN"


@pytest.mark.parametrize(("old", "new"), [(0, 0.15), (-1, 0.0552), (5, 1), (-math.inf, 0)])
def test_its_search_threshold_is_put_on_the_scale_of_0_to_1_once(stored, old, new):
    config = yaml.safe_load(stored["config"])
    config["TEST"]["SHOWN"]["SEARCH_THRESH"] = float(old)
    Path("config.yaml").write_text(yaml.safe_dump(config))
    torch.save(stored | {"config": yaml.safe_dump(config)}, "old.pth")
    captioner = DenseCaptioner.load("old.pth")
    save_model(Path("new.pth"), captioner.model.state_dict(), captioner.cfg)
    for cfg in (captioner.cfg, DenseCaptioner.load("new.pth").cfg, load_config("config.yaml")):
        assert pytest.approx(new, abs=1e-4) == cfg.TEST.SHOWN.SEARCH_THRESH
    # An override is the user's of today.
    assert load_config("config.yaml", [THRESHOLD, "0.5"]).TEST.SHOWN.SEARCH_THRESH == 0.5
    assert (
        DenseCaptioner.load("old.pth", "cpu", [THRESHOLD, 0.5]).cfg.TEST.SHOWN.SEARCH_THRESH == 0.5
    )


def test_a_threshold_of_0_becomes_the_files_own_least_chance(stored):
    config = yaml.safe_load(stored["config"])
    config["MODEL"]["DENSECAP"]["SEARCH"]["LEAST_CHANCE"] = 0.3
    torch.save(stored | {"config": yaml.safe_dump(config)}, "old.pth")
    assert ModelFile.read(Path("old.pth")).config().TEST.SHOWN.SEARCH_THRESH == 0.3


def test_a_warm_start_crosses_between_the_two_architectures(stored):
    plain = {"MODEL.META_ARCHITECTURE": "DenseCapRCNN", "MODEL.WEIGHTS": FILE}
    plain |= {"MODEL.DENSECAP.DECODER.NAME": "LSTMDecoder", "SOLVER.FROZEN_MODULES": []}
    cfg = load_config(
        "config.yaml", flat(plain | {"MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY": False})
    )
    papers = build_model(cfg, Vocabulary(WORDS))
    new = [key for key in initialise(cfg, papers) if not key.startswith("pixel_")]
    assert new == ["roi_heads.scorer.weight", "roi_heads.scorer.bias"]

    save_model(Path("papers.pth"), papers.state_dict(), cfg)
    cfg = load_config("config.yaml", ["MODEL.WEIGHTS", "papers.pth"])
    initialise(cfg, everyday := build_model(cfg, ModelFile.read(FILE).vocabulary))
    for key in ("decoder.lstms.caption.lstm.weight_ih_l0", "context.embedding.weight"):
        expected = stored["model"][f"roi_heads.{key}"]
        assert everyday.get_parameter(to_everyday_key(f"roi_heads.{key}")).equal(expected)
