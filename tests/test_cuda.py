"""Tests that need a GPU, and skip without one."""

import warnings

import numpy as np
import pytest
import torch
from detectron2.structures import Instances
from helpers import cuda, model_input, random_boxes, tiny_model, train, write_picture

from densecap_d2 import DenseCaptioner

pytestmark = cuda


def test_in_float32_a_gpu_gives_the_result_of_a_cpu():
    model, inputs = tiny_model({"TEST.PRECISION": "float32"}), [model_input()]
    expected = model(inputs)[0]["instances"]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = model.cuda()(inputs)[0]["instances"].to("cpu")
    assert found.pred_captions == expected.pred_captions
    torch.testing.assert_close(
        found.pred_boxes.tensor, expected.pred_boxes.tensor, atol=1e-2, rtol=0
    )


def test_the_default_precision_stays_close_to_float32_and_gives_float32():
    inputs, given = [model_input()], [Instances((64, 64), pred_boxes=random_boxes(200))]
    expected = tiny_model().inference(inputs, given)[0]["instances"]
    found = tiny_model().cuda().inference(inputs, given)[0]["instances"].to("cpu")
    assert np.mean(np.array(found.pred_captions) == np.array(expected.pred_captions)) > 0.8
    torch.testing.assert_close(found.scores, expected.scores, atol=0.02, rtol=0)
    assert found.caption_scores.dtype == found.pred_boxes.tensor.dtype == torch.float


def test_the_host_waits_neither_for_each_region_nor_for_each_word():
    def waits(regions, words):
        model = tiny_model({"MODEL.DENSECAP.MAX_TOKENS": words}).cuda()
        model.roi_heads.decoder.classifier.bias.data[0] = -100  # No caption ends.
        given = [Instances((64, 64), pred_boxes=random_boxes(regions))]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.inference([model_input()], given)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    few = waits(10, 4)
    assert 0 < waits(300, 4) <= few
    assert waits(10, 20) - few <= 16 / 4


@pytest.mark.parametrize("mixed", [False, True])
def test_training_resuming_and_every_use_of_the_model(
    mixed, few_scenes, quick_meteor, forget, tmp_path
):
    options = {"MODEL.DEVICE": "cuda", "SOLVER.AMP.ENABLED": mixed}
    train(few_scenes, tmp_path, options | {"SOLVER.MAX_ITER": 3})
    forget()
    train(few_scenes, tmp_path, options | {"SOLVER.MAX_ITER": 5}, "--resume")
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 4

    captioner, photo = DenseCaptioner.load(tmp_path), write_picture(tmp_path / "photo.png")
    assert captioner.model.device.type == "cuda"
    results = list(captioner.describe_all([photo] * 3, keep_all=True, beam_size=2, features=True))
    assert all(len(r.captions) == len(r.features) > 0 for r in results)
    assert len(captioner.describe(photo, boxes=[[5, 5, 50, 50]]).captions) == 1
    assert len(captioner.search([photo], "red circle", top_k=2)) == 2
    assert len(captioner.explain(photo, [5, 5, 50, 50], objects=[[0, 0, 9, 9]]).gates) == 2
