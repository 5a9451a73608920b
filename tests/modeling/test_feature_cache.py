import pytest
import torch
from helpers import model_input, tiny_model
from safetensors.torch import load_file, save_file

from densecap_d2.modeling.backbones.feature_cache import FeatureCache, with_fingerprint


@pytest.fixture
def trunk():
    return tiny_model().trunk.train()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + b"overwrite"], ids=range(3)
)
def test_a_damaged_file_is_rebuilt_with_a_warning(trunk, tmp_path, caplog, damage):
    cache, image = FeatureCache(trunk, tmp_path, 16), torch.rand(1, 3, 32, 32)
    expected = cache(image)
    (file,) = tmp_path.rglob("*.safetensors")
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    torch.testing.assert_close(cache(image), expected)
    assert file.read_bytes() == whole and file.name in caplog.text


def test_a_file_without_a_checksum_is_used(trunk, tmp_path):
    cache, image = FeatureCache(trunk, tmp_path, 16), torch.rand(1, 3, 32, 32)
    cache(image)
    (file,) = tmp_path.rglob("*.safetensors")
    save_file({name: torch.ones_like(m) for name, m in load_file(file).items()}, file)
    assert all(m.eq(1).all() for m in cache(image).values())


def test_a_cache_that_cannot_be_written_is_skipped_with_one_warning(trunk, tmp_path, caplog):
    (tmp_path / "file").touch()
    images = torch.rand(2, 3, 32, 32)
    found = FeatureCache(trunk, tmp_path / "file/cache", 16)(images)
    torch.testing.assert_close(found, FeatureCache(trunk, tmp_path, 16)(images))
    assert ["cannot be written" in message for message in caplog.messages] == [True]


def test_forward_hashes_nothing_that_the_loader_has_hashed(tmp_path, storage, monkeypatch):
    model, inputs = tiny_model().train(), [model_input(), model_input(height=48)]
    model.use_feature_cache(tmp_path)
    expected = model.propose(inputs, with_proposals=False).features
    files = set(tmp_path.rglob("*.safetensors"))
    from_loader = [with_fingerprint(dict, x) for x in inputs]
    monkeypatch.setattr("hashlib.sha1", None)
    torch.testing.assert_close(model.propose(from_loader, with_proposals=False).features, expected)
    assert set(tmp_path.rglob("*.safetensors")) == files and len(files) == 2


def test_another_normalisation_has_features_of_its_own(tmp_path):
    x = [model_input()]
    for options in ({}, {"MODEL.PIXEL_STD": [9.0] * 3}, {"INPUT.FORMAT": "RGB"}, {}):
        model = tiny_model(options).train()
        model.use_feature_cache(tmp_path)
        model.propose(x, with_proposals=False)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 3
