"""The default model. These download its backbone and its detector."""

import sys
from pathlib import Path

import numpy as np
import pytest
import skimage
from detectron2.engine import DefaultPredictor
from helpers import read_json, run
from PIL import Image

from densecap_d2 import DenseCaptioner, model_zoo
from densecap_d2.checkpoint import ModelFile, local_path
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.io.pictures import read_picture
from densecap_d2.modeling.roi_heads.context import ObjectLSTMContext
from densecap_d2.settings.reading import flatten

COFFEE, ASTRONAUT, CAT = (
    Path(skimage.data_dir, name) for name in ("coffee.png", "astronaut.png", "chelsea.png")
)
MOTORCYCLE = Path(skimage.data_dir, "motorcycle_left.png")
CUP, SPOON, WOMAN = [170, 15, 410, 305], [322, 65, 425, 328], [20, 15, 365, 512]


@pytest.fixture(scope="module")
def captioner(tmp_path_factory):
    """It computes in float32, as every machine can, and detects only once in each photo."""
    exact = ["MODEL.VIT.BFLOAT16", False, "MODEL.DENSECAP.DETECTOR.BFLOAT16", False]
    captioner = DenseCaptioner.load(device="cpu", overrides=exact)
    captioner.model.detector.use_cache(tmp_path_factory.mktemp("detections"))
    return captioner


def iou(result, box):
    return pairwise_iou(result.boxes, np.array([box]), 0)[:, 0]


def test_it_is_small_and_has_the_papers_design(captioner):
    assert Path(captioner.cfg.MODEL.WEIGHTS) == local_path("cocg")
    assert local_path("cocg").stat().st_size <= 25e6
    context, lstm = captioner.model.describer.context, captioner.model.describer.lstm
    assert isinstance(context, ObjectLSTMContext) and not context.class_names
    assert lstm.entry.guided == tuple(lstm.lstms) == ("caption", "location")


def test_the_file_holds_the_shipped_configs_settings():
    stored = dict(flatten(ModelFile.read(local_path("cocg")).config()))
    settings = dict(flatten(model_zoo.get_config("cocg")))
    tuned = [key for key in settings if key.startswith(("MODEL.DENSECAP", "MODEL.ROI", "TEST."))]
    assert {key: stored.get(key) for key in tuned} == {key: settings[key] for key in tuned}


def test_the_stock_predictor_the_class_and_the_command_agree(tmp_path, capsys, monkeypatch):
    cfg = model_zoo.get_config("cocg", trained=True)
    cfg.MODEL.DEVICE = "cpu"
    found = DefaultPredictor(cfg)(read_picture(COFFEE))["instances"]
    every = DenseCaptioner.load(device="cpu").describe(COFFEE, keep_all=True)
    assert found.pred_captions == every.captions

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    run("predict", COFFEE, "--device", "cpu", "--json", tmp_path / "found.json")
    best = read_json(tmp_path / "found.json")[0]
    assert best["caption"] == every.captions[0]
    assert f"{best['caption']}  ({best['caption_score']:.0%} sure)\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("photo", "name", "box"),
    [(COFFEE, "cup", CUP), (COFFEE, "spoon", SPOON), (ASTRONAUT, "astronaut", WOMAN)],
)
def test_a_thing_is_shown_and_searched_with_a_box_that_fits_it(captioner, photo, name, box):
    shown = captioner.describe(photo)
    named = np.array([name in caption.split()[:3] for caption in shown.captions])
    assert iou(shown, box)[named].max() > 0.7 and len(shown) <= 12
    assert iou(captioner.find(photo, f"a {name}"), box)[0] > 0.5


def test_five_cats_are_five_regions_and_five_hits(captioner):
    sheet = Image.new("RGB", (900, 640), "white")
    corners = [(20, 30), (320, 30), (620, 30), (170, 350), (470, 350)]
    for corner in corners:
        sheet.paste(Image.open(CAT).crop((60, 0, 400, 300)).resize((260, 240)), corner)
    shown, hits = captioner.describe(sheet), captioner.find(sheet, "cats", top_k=12)
    is_cat = np.array(["cat" in caption.split()[:3] for caption in shown.captions])
    for x, y in corners:
        box = [x, y, x + 260, y + 240]
        assert iou(shown, box)[is_cat].max() > 0.5 and iou(hits, box).max() > 0.5
    assert len(hits) == 5


@pytest.mark.parametrize("colour", ["white", "navy"])
def test_a_blank_picture_gets_no_confident_caption(captioner, colour):
    blank = Image.new("RGB", (320, 200), colour)
    assert len(captioner.describe(blank)) == 0
    assert (
        captioner.describe(blank, boxes=[[0, 0, 320, 200], [30, 30, 130, 130]]).caption_scores.max()
        < 0.3
    )


def test_search_finds_people_and_nothing_that_is_absent(captioner):
    photos = [COFFEE, ASTRONAUT]
    for phrase in ("a person", "people", "a smiling woman", "a spacesuit"):
        assert {hit.file_name for hit in captioner.search(photos, phrase)} == {str(ASTRONAUT)}
    for phrase in ("a giraffe", "a dog on the grass", "a bus driver"):
        assert captioner.search(photos, phrase) == []


def test_search_reads_a_colour_a_denial_and_a_scene(captioner):
    photos = [COFFEE, ASTRONAUT, MOTORCYCLE]
    expected = {
        "a red motorcycle": {MOTORCYCLE},
        "a blue motorcycle": set(),
        "a motorcycle that is not red": set(),
        "a cup with a spoon": {COFFEE},
        "a cup without a spoon": set(),
        "a motorcycle that is not blue": {MOTORCYCLE},
        "a woman riding a dragon": set(),
        "A smiling astronaut poses for a portrait in front of a flag.": {ASTRONAUT},
        "hjkl": set(),
    }
    found = {p: {Path(hit.file_name) for hit in captioner.search(photos, p)} for p in expected}
    assert found == expected


def test_its_own_detector_finds_the_objects_and_they_reach_the_caption(captioner):
    explanation = captioner.explain(COFFEE, SPOON)
    assert len(explanation.gates) == len(explanation.objects) > 2
    assert pairwise_iou(explanation.objects, np.array([CUP]), 0).max() > 0.8
    assert captioner.describe(COFFEE, boxes=[SPOON]).captions == [" ".join(explanation.words)]
    own, without = (
        captioner.describe(ASTRONAUT, boxes=[WOMAN], objects=objects).captions[0]
        for objects in (None, np.zeros((0, 4)))
    )
    assert own.endswith("jacket") and "jacket" not in without  # Only the whole photo is left.


def test_near_names_are_alike_but_two_people_are_not(captioner):
    pairs = [("head", "face"), ("horse", "horses"), ("cat", "cat")]
    pairs += [("cup", "spoon"), ("person", "person"), ("blorp", "zorb")]
    likeness = [captioner.model.decoder.likeness(pair)[0, 1].item() for pair in pairs]
    assert [value > 0.5 for value in likeness] == [True] * 3 + [False] * 3
