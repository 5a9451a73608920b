import pytest
import torch
from helpers import model_input, tiny_model

from densecap_d2.modeling.backbones.feature_cache import FeatureCache, with_fingerprint


@pytest.fixture
def trunk():
    return tiny_model().trunk.train()


def test_an_image_is_encoded_only_once_even_by_another_run(trunk, tmp_path):
    image = torch.rand(1, 3, 32, 32)
    expected, again = FeatureCache(trunk, tmp_path)(image, [""]), FeatureCache(trunk, tmp_path)
    again.trunk.encode = None
    torch.testing.assert_close(again(image, [""]), expected)
    torch.testing.assert_close(expected, trunk(image), atol=0.01, rtol=0.01)


def test_a_cache_that_cannot_be_written_is_skipped_with_one_warning(trunk, tmp_path, caplog):
    (tmp_path / "file").touch()
    images = torch.rand(2, 3, 32, 32)
    found = FeatureCache(trunk, tmp_path / "file/cache")(images, "ab")
    torch.testing.assert_close(found, FeatureCache(trunk, tmp_path)(images, "ab"))
    assert ["cannot be used" in message for message in caplog.messages] == [True]


def test_forward_hashes_nothing_that_the_loader_has_hashed(tmp_path, storage, monkeypatch):
    model, inputs = tiny_model().train(), [model_input(), model_input(height=48)]
    model.use_feature_cache(tmp_path)
    expected = model.propose(inputs, with_proposals=False).features
    model.feature_cache.trunk.encode = None
    from_loader = [with_fingerprint(dict, x) for x in inputs]
    monkeypatch.setattr("hashlib.sha1", None)
    torch.testing.assert_close(model.propose(from_loader, with_proposals=False).features, expected)


def test_another_normalisation_has_features_of_its_own(tmp_path):
    x = [model_input()]
    for options in ({}, {"MODEL.PIXEL_STD": [9.0] * 3}, {"INPUT.FORMAT": "RGB"}, {}):
        model = tiny_model(options).train()
        model.use_feature_cache(tmp_path)
        model.propose(x, with_proposals=False)
    assert len(list(tmp_path.rglob("*.sqlite"))) == 3
