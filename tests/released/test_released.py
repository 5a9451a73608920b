"""What a release offered keeps working, and gives the same results."""

import shutil

import numpy as np
import pytest
import torch
from helpers import read_json, run
from released.pins import HERE, PHOTOS, interface, predictions, regions

from densecap_d2 import DenseCaptioner
from densecap_d2.checkpoint import ModelFile, find_model


@pytest.mark.parametrize(
    ("model", "phrase", "answers"),
    [
        ("starter", "a white shirt", "starter.json"),
        (HERE / "model.pth", "red circle", "model.json"),
    ],
)
def test_released_models_predict_the_same(model, phrase, answers):
    check_answers(predictions(model, phrase), answers)


def check_answers(found, answers):
    for case, expected in read_json(HERE / answers).items():
        assert found[case]["captions"] == expected["captions"], case
        for field, tolerance in (("boxes", 0.1), ("scores", 2e-3), ("caption_scores", 2e-3)):
            np.testing.assert_allclose(found[case][field], expected[field], atol=tolerance)


@pytest.mark.parametrize(
    ("model", "answers"), [("general", "general.json"), (HERE / "cocg.pth", "cocg.json")]
)
def test_released_models_that_name_their_regions_caption_the_same(model, answers, monkeypatch):
    """Commit badbedc wrote the answers, in float32."""
    monkeypatch.setattr("densecap_d2.modeling.precision.has_native_bfloat16", lambda: False)
    captioner = DenseCaptioner.load(model, "cpu")
    found = {
        "coffee.png default": regions(captioner.describe(PHOTOS[3])),
        "astronaut.png top": regions(captioner.describe(PHOTOS[0], top_k=6)),
    }
    check_answers(found, answers)


@pytest.mark.parametrize(
    ("model", "threshold"), [(HERE / "cocg.pth", 0.15), ("general", 0.15), ("starter", -np.inf)]
)
def test_only_a_threshold_whose_scale_has_changed_is_migrated(model, threshold):
    config = ModelFile.read(find_model(model)).trained_with
    assert config["TEST"].get("SHOWN", {}).get("SEARCH_THRESH", -np.inf) == threshold


def test_a_released_checkpoint_resumes(few_scenes, tmp_path):
    shutil.copy(HERE / "checkpoint.pth", tmp_path)
    (tmp_path / "last_checkpoint").write_text("checkpoint.pth")
    before = torch.load(HERE / "checkpoint.pth")
    (config := tmp_path / "released.yaml").write_text(before["config"])
    options = "SOLVER.MAX_ITER", before["iteration"] + 3, "DATASETS.TEST", ()
    options += "OUTPUT_DIR", tmp_path
    run("train", "--config-file", config, "--data", few_scenes, "--resume", *options)

    after = torch.load(tmp_path / "model_final.pth")
    assert after["iteration"] == before["iteration"] + 2
    old, new = (c["trainer"]["_trainer"]["optimizer"]["state"] for c in (before, after))
    assert [(s["step"] + 2, s["exp_avg"].shape) for s in old.values()] == [
        (s["step"], s["exp_avg"].shape) for s in new.values()
    ]
    torch.testing.assert_close(after["model"], before["model"], atol=0.05, rtol=0.1)
    key = "roi_heads.decoder.classifier.weight"
    assert not after["model"][key].equal(before["model"][key])


def test_released_names_keys_and_flags_remain():
    now = interface()
    for kind, released in read_json(HERE / "interface.json").items():
        assert not set(released) - set(now[kind]), kind
