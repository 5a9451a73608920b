import os

import pytest
import torch
from helpers import refusal, run, write_picture

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.checkpoint.model_file import FORMAT_KEY


def test_a_checkpoint_is_stripped_to_a_model_file(trained, scenes, tmp_path):
    run("export", trained / "model_final.pth", "--output", tmp_path / "whole.pth")
    run("export", trained, "--output", tmp_path / "half.pth", "--half")
    sizes = [
        path.stat().st_size
        for path in (trained / "model_final.pth", tmp_path / "whole.pth", tmp_path / "half.pth")
    ]
    assert sizes[0] > 2 * sizes[1] > 3 * sizes[2]
    assert str(trained) not in torch.load(tmp_path / "half.pth")["config"]
    results = [
        DenseCaptioner.load(model).describe(scenes / "images/1.png", top_k=2, objects=[])
        for model in (trained, tmp_path / "whole.pth", tmp_path / "half.pth")
    ]
    assert results[0].to_dicts() == results[1].to_dicts()
    assert results[2].scores == pytest.approx(results[0].scores, abs=0.01)
    assert "overwritten" in refusal(
        "export", tmp_path / "half.pth", "--output", tmp_path / "half.pth"
    )


def test_a_model_from_a_gpu_machine_or_another_detectron2_loads(model_file, tmp_path):
    data = torch.load(model_file)
    data["config"] = data["config"].replace("DEVICE: cpu", "DEVICE: cuda:7") + "NEWER_OPTION: 1\n"
    torch.save(data, tmp_path / "other.pth")
    assert len(
        DenseCaptioner.load(tmp_path / "other.pth").describe(
            write_picture(tmp_path / "a.jpg"), keep_all=True
        )
    )


def test_bad_model_files(model_file, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    good = torch.load(model_file)
    torch.save(good | {"more": MakesFolder()}, tmp_path / "code.pth")
    torch.save(good | {FORMAT_KEY: 99}, tmp_path / "newer.pth")
    torch.save({"weight": torch.ones(1)}, tmp_path / "foreign.pth")
    (tmp_path / "cut.pth").write_bytes(model_file.read_bytes()[:5000])
    cases = {
        "code.pth": "pickled code",
        "newer.pth": "Upgrade",
        "foreign.pth": "not a densecap_d2",
        "cut.pth": "cut short",
        "absent.pth": "no such file",
        "": "holds no model",
    }
    for name, message in cases.items():
        with pytest.raises(DenseCapError, match=f"{name}.*{message}"):
            DenseCaptioner.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()
