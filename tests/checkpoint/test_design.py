"""A config that does not fit the weights raises, and one that does still loads."""

import re
import shutil

import numpy as np
import pytest
import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultPredictor
from helpers import CONTEXT, WORDS, flat, tiny_config, tiny_model

from densecap_d2 import DenseCapError, DenseCaptioner, model_zoo
from densecap_d2.checkpoint import ModelFile, local_path, save_model
from densecap_d2.checkpoint.design import design_difference
from densecap_d2.checkpoint.hub import PINNED
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Vocabulary

PICTURE = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("key", "trained", "now"),
    [
        ("MODEL.DENSECAP.LAYER_NORM", True, False),
        ("MODEL.DINOV2.LAYERS", [8, 12], [6, 12]),
        ("MODEL.DINOV2.NAME", "facebook/dinov2-small", "facebook/dinov2-with-registers-small"),
        ("MODEL.DINOV2.NECK_COLOUR", True, False),
        ("MODEL.ANCHOR_GENERATOR.SIZES", [[24, 48, 96, 192]], [[32, 64, 128, 256]]),
        ("MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO", 1, 2),
        ("MODEL.RPN.BBOX_REG_WEIGHTS", [1.0] * 4, [2.0] * 4),
        ("MODEL.PIXEL_STD", [58.395, 57.12, 57.375], [1.0] * 3),
    ],
)
def test_the_key_and_both_values_are_named(key, trained, now):
    cfg = model_zoo.get_config("starter", trained=True)
    cfg.merge_from_list([key, now])
    message = re.escape(f"{key} {trained!r}, not {now!r}")
    with pytest.raises(DenseCapError, match=message):
        DefaultPredictor(cfg)(PICTURE)
    with pytest.raises(DenseCapError, match=message):
        DenseCaptioner(cfg)


@pytest.mark.parametrize(
    "options",
    [
        {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.2, "MODEL.RPN.POST_NMS_TOPK_TEST": 7},
        {"INPUT.MAX_SIZE_TEST": 512, "INPUT.FORMAT": "BGR", "MODEL.DEVICE": "cuda"},
        {"MODEL.DENSECAP.DROPOUT": 0.5, "MODEL.RPN.LOSS_WEIGHT": 2.0, "SOLVER.BASE_LR": 1.0},
        {"MODEL.VGG.WIDTHS": [1], "MODEL.RESNETS.DEPTH": 101, "MODEL.FPN.NORM": "GN"},
        {f"{CONTEXT}.ORDER": "area", "MODEL.ROI_MASK_HEAD.NUM_CONV": 9},
        {"MODEL.DINOV2.NAME": "/a/folder/with/a/copy", "MODEL.DINOV2.LAYERS": (8, 12)},
    ],
)
def test_what_leaves_the_weights_their_meaning_is_free(options):
    cfg = load_config("starter_dinov2", flat(options))
    assert design_difference(cfg, ModelFile.read(local_path("starter"))) is None


def test_the_order_of_objects_counts_where_an_lstm_reads_them(model_file):
    cfg = tiny_config({f"{CONTEXT}.ORDER": "area"})
    assert "ORDER 'location', not 'area'" in design_difference(cfg, ModelFile.read(model_file))


@pytest.mark.parametrize(
    ("backbone", "key", "now", "fits"),
    [
        ("timm", "MODEL.TIMM.NAME", "resnet18.tv_in1k", True),
        ("timm", "MODEL.TIMM.NAME", "resnetblur18", False),
        ("hub_vit", "MODEL.VIT.REVISION", PINNED["facebook/dinov2-small"], True),
        ("hub_vit", "MODEL.VIT.REVISION", "main", False),
    ],
)
def test_another_name_fits_only_if_it_is_of_the_same_network(backbone, key, now, fits, tmp_path):
    cfg = tiny_config({"MODEL.BACKBONE.NAME": f"build_{backbone}_backbone"})
    save_model(tmp_path / "m.pth", {}, cfg)
    cfg.merge_from_list([key, now])
    assert (design_difference(cfg, ModelFile.read(tmp_path / "m.pth")) is None) == fits


def test_a_key_that_the_file_lacks_had_its_default(tmp_path):
    del (cfg := tiny_config()).MODEL.DENSECAP["LAYER_NORM"]
    save_model(tmp_path / "m.pth", {}, cfg)
    cfg = tiny_config({"MODEL.DENSECAP.LAYER_NORM": True})
    difference = design_difference(cfg, ModelFile.read(tmp_path / "m.pth"))
    assert difference == "it was trained with MODEL.DENSECAP.LAYER_NORM False, not True"


def test_a_new_key_is_checked_unless_it_is_declared_free(tmp_path):
    cfg, file = tiny_config({"MODEL.WEIGHTS": tmp_path / "m.pth"}), tmp_path / "m.pth"
    cfg.MODEL.MINE = CfgNode({"GATE_ON": 1})
    save_model(file, tiny_model().state_dict(), cfg)
    cfg.MODEL.MINE.GATE_ON = 2
    with pytest.raises(DenseCapError, match=r"MODEL\.MINE\.GATE_ON 1, not 2"):
        DenseCaptioner(cfg)
    cfg.MODEL.DENSECAP.FREE_KEYS = ["MODEL.MINE.*"]
    assert len(DenseCaptioner(cfg).describe(PICTURE, keep_all=True))


def test_loading_reads_the_file_once(model_file, monkeypatch, tmp_path):
    model_file = shutil.copy(model_file, tmp_path)  # An earlier test may still hold the original.
    reads, load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *a, **k: reads.append(a) or load(*a, **k))
    DenseCaptioner.load(model_file)
    assert len(reads) == 1


@pytest.mark.parametrize(("trained", "differs"), [("GN", True), ("SyncBN", False)])
def test_only_batch_norms_stand_in_for_each_other(trained, differs, tmp_path):
    save_model(tmp_path / "m.pth", {}, load_config("cocg_r50_fpn", ["MODEL.RESNETS.NORM", trained]))
    difference = design_difference(load_config("cocg_r50_fpn"), ModelFile.read(tmp_path / "m.pth"))
    assert bool(difference) == differs


def test_a_decoders_options_are_checked_one_by_one(tmp_path):
    cfg = tiny_config()
    cfg.MODEL.DENSECAP.DECODER.OPTIONS.HEAT = 1
    save_model(tmp_path / "m.pth", {}, cfg)
    cfg, file = tiny_config(), ModelFile.read(tmp_path / "m.pth")
    assert "OPTIONS.HEAT 1, not None" in design_difference(cfg, file)
    cfg.MODEL.DENSECAP.FREE_KEYS = ["MODEL.DENSECAP.DECODER.OPTIONS.HEAT"]
    assert design_difference(cfg, file) is None


def test_weights_are_checked_in_a_model_that_is_part_of_another():
    model = DenseCapRCNN(tiny_config(), vocabulary=Vocabulary(WORDS))
    whole = torch.nn.ModuleDict({"part": model})
    whole.load_state_dict({}, strict=False)
    with pytest.raises(DenseCapError, match="holds no dense-captioning model"):
        model.check_weights()
    whole.load_state_dict(whole.state_dict() | {"other": torch.zeros(1)}, strict=False)
    model.check_weights()
