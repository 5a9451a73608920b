import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, flat, read_json, train

from densecap_d2.data.scenes import write_scenes
from densecap_d2.settings.reading import load_config

NORMALIZED = {"MODEL.DENSECAP.NORMALIZE_CODES": True}  # Each rank gathers its own statistics.


def test_two_processes_train_and_evaluate_as_one(tmp_path, quick_meteor):
    """The two score with the real METEOR. For the one, equal predictions are enough."""
    write_scenes(data := tmp_path / "data", train=8, val=5, test=1)
    # These are for one image a step, so two processes take 6 steps and unfreeze the trunk at 3.
    options = {"SOLVER.IMS_PER_BATCH": 1, "SOLVER.MAX_ITER": 12, "SOLVER.UNFREEZE_TRUNK_AT": 6}
    options |= {"SOLVER.CHECKPOINT_PERIOD": 2}
    options |= {"OUTPUT_DIR": tmp_path, "SOLVER.CHECKPOINTS_KEPT": 0, **NORMALIZED}
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    script = [Path(__file__).with_name("two_ranks.py"), tmp_path, "--config-file", "cocg_scenes"]
    command = [*torchrun, "--nproc-per-node=2", *script, "--data", data, *flat(TINY | options)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert len(list(tmp_path.glob("prepared*"))) == 1
    assert result.stderr.count("Stopping after") == 1 and "at step 2 of 6" in result.stderr
    assert load_config(tmp_path / "config.yaml").SOLVER.MAX_ITER == 12
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 5

    first, second = (torch.load(tmp_path / f"rank{rank}.pth") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    trunk = [
        torch.load(tmp_path / f"model_{i:07d}.pth")["model"]["backbone.features.0.weight"]
        for i in (0, 2, 3)
    ]
    assert trunk[0].equal(trunk[1]) and not trunk[1].equal(trunk[2])

    train(
        data,
        tmp_path / "one",
        {"MODEL.WEIGHTS": tmp_path / "model_final.pth", **NORMALIZED},
        "--eval-only",
    )
    two, one = (
        read_json(folder / "data_val/score.json") for folder in (tmp_path, tmp_path / "one")
    )
    assert two["detection_mAP"] > 0
    for key in ("images", "predictions", "detection_mAP"):
        assert two[key] == pytest.approx(one[key])
    two, one = (
        read_json(folder / "data_val/predictions.json") for folder in (tmp_path, tmp_path / "one")
    )
    assert two == [
        row | {key: pytest.approx(row[key], abs=1e-4) for key in ("bbox", "score")} for row in one
    ]
