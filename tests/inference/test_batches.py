"""What keeps a GPU fed, as far as a CPU can show it."""

import numpy as np
import pytest
import torch
from helpers import tiny_config, tiny_model, write_picture

from densecap_d2 import DenseCaptioner, model_zoo
from densecap_d2.checkpoint import save_model
from densecap_d2.inference.runner import predict

TIMM = {
    "MODEL.BACKBONE.NAME": "build_timm_backbone",
    "MODEL.TIMM.NAME": "test_resnet",
    "MODEL.RPN.IN_FEATURES": ["stride16"],
    "MODEL.ROI_HEADS.IN_FEATURES": ["stride16"],
}


def batch_sizes(model):
    sizes = []
    model.backbone.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    return sizes


def test_pictures_that_are_padded_alike_run_together_with_the_same_results(tmp_path):
    save_model(tmp_path / "m.pth", tiny_model(TIMM).state_dict(), tiny_config(TIMM))
    captioner = DenseCaptioner.load(tmp_path / "m.pth", "cpu")
    photos = [write_picture(tmp_path / f"{w}.png", (w, 64), seed=w) for w in (81, 97, 90, 96)]
    alone = [captioner.describe(photo, top_k=3) for photo in photos]
    sizes = batch_sizes(captioner.model)
    for one, batched in zip(alone, captioner.describe_all(photos, top_k=3), strict=True):
        assert one.captions == batched.captions
        np.testing.assert_allclose(one.boxes, batched.boxes, atol=1e-2)
    assert sizes == [3, 1]


@pytest.mark.parametrize(("device", "expected"), [("cpu", [1, 1, 1, 1]), ("cuda", [2, 2])])
def test_a_gpu_looks_ahead_to_fill_its_batches(device, expected, model_file, tmp_path, monkeypatch):
    captioner = DenseCaptioner.load(model_file, "cpu")
    model, sizes = captioner.model, batch_sizes(captioner.model)
    captioner.model = type("Elsewhere", (), {"device": torch.device(device)})()
    captioner.model.options = model.options
    monkeypatch.setattr(
        "densecap_d2.inference.captioner.predict", lambda _, *more: predict(model, *more)
    )
    shapes = [(64, 96), (96, 64)] * 2
    photos = [str(write_picture(tmp_path / f"{i}.png", shape)) for i, shape in enumerate(shapes)]
    assert [r.file_name for r in captioner.describe_all(photos, batch_size=2)] == photos
    assert sizes == expected


@pytest.mark.parametrize("has_gpu", [False, True])
def test_loaders_have_workers_where_there_is_a_gpu(has_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    for name in ("cocg", "general", "starter", "cocg_vgg16"):
        assert 4 * has_gpu == model_zoo.get_config(name).DATALOADER.NUM_WORKERS
