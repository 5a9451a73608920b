import pytest
import torch
from helpers import tiny_model
from safetensors.torch import load_file, save_file

from densecap_d2.modeling.backbones.feature_cache import FeatureCache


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
