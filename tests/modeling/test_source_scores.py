import pytest
import torch
from helpers import model_input, tiny_config, tiny_model

from densecap_d2 import DenseCapMapper, register_densecap_dataset
from densecap_d2.engine.datasets import training_images

WEIGHTS = {"MODEL.DENSECAP.SOURCE_WEIGHTS": [3.0, 1.0]}


@pytest.mark.parametrize(("source", "taught"), [(0, [1, 0]), (1, [0, 1]), (None, [1, 1])])
def test_a_picture_teaches_only_its_own_sets_score(source, taught, storage):
    model, x = tiny_model(WEIGHTS).train(), model_input()
    if source is not None:
        x["instances"].gt_sources = torch.full([3], source)
    model([x])["loss_detection"].backward()
    assert model.roi_heads.scorer.weight.grad.any(dim=1).tolist() == taught


def test_the_score_is_the_weighted_mean():
    scorer = tiny_model(WEIGHTS).roi_heads.scorer
    scorer.bias.data = torch.tensor([0.2, 0.6]).logit()
    assert scorer.score(torch.zeros(1, 24)).item() == pytest.approx(0.3)


def test_each_training_set_is_a_source(few_scenes):
    register_densecap_dataset("scenes", few_scenes)
    cfg = tiny_config(WEIGHTS | {"DATASETS.TRAIN": ("scenes_train", "scenes_val")})
    inputs = map(DenseCapMapper(cfg), training_images(cfg))
    assert [x["instances"].gt_sources[0] for x in inputs] == [0] * 12 + [1] * 5
