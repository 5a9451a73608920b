import errno
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from deploy.graphs import PHOTO, PICTURES, check_export
from everyday.test_hub_vit import save as save_network
from helpers import CONTEXT, ROOT, flat, refusal, tiny_config, tiny_model
from PIL import Image

from densecap_d2 import DECODER_REGISTRY, DenseCapROIHeads, DenseCaptioner
from densecap_d2.checkpoint.model_file import save_model
from densecap_d2.deploy.graph import _model_size
from densecap_d2.everyday import EverydayRCNN
from densecap_d2.modeling.decoders.lstm import LSTMDecoder
from densecap_d2.modeling.detectors.fixed_classes import resize
from densecap_d2.modeling.roi_heads.context import ImageContext
from densecap_d2.settings.reading import load_config

JIVC = {f"{CONTEXT}.SOURCE": "ImageContext", f"{CONTEXT}.ENTRY": "late_concat"}
SHORT = {"MODEL.DENSECAP.MAX_TOKENS": 1}


def saved(path, options):
    save_model(path, tiny_model(options).state_dict(), tiny_config(options))
    return path


def test_the_starter_runs_without_torch_by_the_lines_in_the_docs(tmp_path):
    assert np.mean(check_export("starter", tmp_path / "model.onnx")) >= 0.95
    Image.fromarray(PHOTO).save(tmp_path / "photo.jpg")
    (lines,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    absent = "import sys; sys.modules.update(torch=None, onnx=None, densecap_d2=None)\n"
    printed = subprocess.check_output(
        [sys.executable, "-c", absent + lines], cwd=tmp_path, text=True
    )
    expected = DenseCaptioner.load("starter", "cpu").describe(tmp_path / "photo.jpg", top_k=5)
    assert re.findall(r"\] \S+ (.*)", printed) == expected.captions


@torch.no_grad()
def test_a_small_general_model(tmp_path):
    """With the shipped model's config, on a SigLIP with random weights."""
    save_network(tmp_path, "siglip")
    options = {"MODEL.VIT.NAME": tmp_path, "MODEL.VIT.LAYERS": [1, 2], "MODEL.VIT.BFLOAT16": False}
    options |= {"MODEL.DEVICE": "cpu", "MODEL.DENSECAP.MAX_TOKENS": 6, "MODEL.DENSECAP.DIM": 16}
    cfg = load_config("general_siglip", flat(options | {"MODEL.RPN.POST_NMS_TOPK_TEST": 40}))
    words, names = ["<name>", "a", "red", "owl"], ["owl", *(f"old {i}" for i in range(99))]
    model = EverydayRCNN(cfg, vocabulary={"tokenizer": "unicode", "words": words, "names": names})
    namer, decoder = model.finder.namer, model.describer.lstm
    namer.vectors.normal_(std=0.02)
    namer.correction.weight.normal_(std=9)
    # Captions then tend to be "a <name>", and all end before the last step.
    decoder.classifier.bias[:4] = torch.tensor([9, 0, 4, 5])
    decoder.classifier.weight *= 9
    save_model(tmp_path / "m.pth", model.state_dict(), cfg)
    assert np.mean(check_export(tmp_path / "m.pth", tmp_path / "m.onnx")) >= 0.95
    captions = DenseCaptioner.load(tmp_path / "m.pth").describe(PHOTO, keep_all=True).captions
    assert len(set(captions)) > 1 and any(re.fullmatch(r"an old \d+", c) for c in captions)


def test_a_papers_model_keeps_its_options(tmp_path):
    options = JIVC | {"MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool", "TEST.DETECTIONS_PER_IMAGE": 7}
    options |= {"MODEL.DENSECAP.MOVE_EMPTY": False}
    model = saved(tmp_path / "m.pth", options)
    assert np.mean(check_export(model, tmp_path / "m.ONNX")) >= 0.95
    captions = DenseCaptioner.load(model).describe(PICTURES[1][:, :, ::-1], keep_all=True).captions
    assert "" in captions and len(set(captions)) > 2


def test_a_picture_may_have_no_regions(tmp_path):
    options = JIVC | SHORT | {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 1.0}
    assert check_export(saved(tmp_path / "m.pth", options), tmp_path / "m.onnx") == []


def test_the_graph_picks_the_same_size_as_predict():
    for size in np.random.default_rng(0).integers(1, 400, (300, 2)):
        for sides in [(56, 64), (30, 50), (0, 9)]:
            expected = resize(np.zeros((*size, 3), np.uint8), *sides, least=32).shape[:2]
            assert tuple(_model_size(torch.tensor(size), *sides)) == expected


def constant_for_the_tracer(self, codes, image_index, scene):
    return torch.tensor(codes.tolist()) * 9


def unknown_to_onnx(self, codes, image_index, scene):
    return codes.sinc().cummax(dim=1).values


@DECODER_REGISTRY.register()
class Shouting(LSTMDecoder):
    def generate(self, regions, options):
        captions, *rest = super().generate(regions, options)
        return [caption.upper() for caption in captions], *rest


def shifting(self, *arguments, predict=DenseCapROIHeads.predict):
    (regions,) = predict(self, *arguments)
    regions.pred_boxes.tensor += 5
    return [regions]


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, None, "detector, ObjectDetector, .* open-vocabulary"),
        (JIVC | {"MODEL.DENSECAP.BEAM_SIZE": 2}, None, "add MODEL.DENSECAP.BEAM_SIZE 1"),
        (JIVC, (ImageContext, "forward", unknown_to_onnx), "ImageContext, .* 'aten::sinc'"),
        (JIVC, (ImageContext, "forward", constant_for_the_tracer), "context source, ImageContext"),
        (JIVC | {"MODEL.DENSECAP.DECODER.NAME": "Shouting"}, None, "Shouting, .* generate_tokens"),
        (JIVC, (DenseCapROIHeads, "predict", shifting), "ROI head, .* only 0%"),
    ],
)
def test_a_refusal_names_the_part(options, change, message, tmp_path, monkeypatch, capfd):
    model, output = saved(tmp_path / "m.pth", options | SHORT), tmp_path / "m.onnx"
    output.write_text("earlier")
    if change:
        monkeypatch.setattr(*change)
    assert re.search(message, refusal("export", model, "--output", output))
    assert output.read_text() == "earlier" and capfd.readouterr().out == ""


def test_a_full_disk_is_not_blamed_on_the_model(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch.onnx, "export", full)
    model = saved(tmp_path / "m.pth", JIVC | SHORT)
    assert "Free some space" in refusal("export", model, "--output", tmp_path / "m.onnx")


def test_other_refusals(model_file, tmp_path, monkeypatch):
    command = "export", model_file, "--output", tmp_path / "m.onnx"
    assert "--half" in refusal(*command, "--half")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "`pip install onnxruntime`" in refusal(*command)
