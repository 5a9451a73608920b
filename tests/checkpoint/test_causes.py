import errno

import pytest
import torch
import transformers
from helpers import refusal

from densecap_d2 import DenseCapError
from densecap_d2.checkpoint import ModelFile, import_caffe
from densecap_d2.checkpoint.hub import load_pretrained


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (PermissionError(errno.EACCES, "Permission denied"), "Check the permissions"),
        (OSError(errno.ENOSPC, "No space left on device"), "Free some space"),
        (ImportError("No module named 'timm'"), "needs a package.*timm"),
    ],
)
def test_this_machines_faults_are_not_blamed_on_a_file_or_the_network(
    model_file, tmp_path, monkeypatch, error, cause
):
    def fail(*_, **__):
        raise error

    (tmp_path / "model.pth").write_bytes(model_file.read_bytes())
    monkeypatch.setattr(torch, "load", fail)
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", fail)
    with pytest.raises(DenseCapError, match=cause):
        ModelFile.read(tmp_path / "model.pth")
    with pytest.raises(DenseCapError, match=cause):
        load_pretrained("AutoConfig", "some/model", "OPTION")


def test_a_caffe_model_is_not_blamed_for_full_memory(tmp_path, monkeypatch):
    def fail(*_):
        torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(import_caffe, "read_caffemodel", lambda _: {"embedding": [range(3)]})
    monkeypatch.setattr(import_caffe, "_entry", fail)
    (words := tmp_path / "words.txt").write_text("<unk> dog")
    arguments = "--vocabulary", words, "--output", tmp_path / "m.pth"
    assert "memory is full" in refusal("import-caffe", "a.caffemodel", *arguments)
