"""The road to a GPU, as far as it can be walked without one."""

import multiprocessing
import os
import shutil
import signal
import subprocess
from argparse import Namespace

import pytest
import torch
import torch.distributed as dist
from detectron2.utils import comm
from helpers import ROOT, tiny_config

from densecap_d2 import DenseCapTrainer, register_densecap_dataset
from densecap_d2.engine import run
from densecap_d2.engine.device import log_device


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a stand-in for the driver's program first on the PATH."""

    def install(output):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in ("CUDA_VISIBLE_DEVICES", "CONDA_OVERRIDE_CUDA", "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)
    return install


@pytest.mark.parametrize(
    ("listed", "built_for", "usable", "remedy"),
    [
        ("No devices were found", None, False, None),
        ("GPU 0: T4", None, False, "make env BUILD=cuda"),
        ("GPU 0: T4", "12.9", False, "driver that supports CUDA 12.9"),
        ("GPU 0: T4", "12.9", True, "MODEL.DEVICE cuda"),
    ],
)
def test_an_idle_gpu_gets_a_remedy(
    nvidia_smi, monkeypatch, caplog, listed, built_for, usable, remedy
):
    nvidia_smi(listed)
    cfg = tiny_config()
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: usable)
    with caplog.at_level("INFO", "densecap_d2"):
        log_device(cfg)
    device, *warnings = caplog.messages
    assert device.startswith("Device: cpu")
    assert [remedy in warning for warning in warnings] == [True] * bool(remedy)


@pytest.mark.skipif(not shutil.which("make"), reason="no make")
@pytest.mark.parametrize(
    ("made", "arguments", "builds"),
    [
        ("cpu", [], None),
        ("cpu", ["BUILD=cuda"], "cuda"),
        ("cuda", [], None),
        ("cuda", ["BUILD=cuda"], None),
        ("cuda", ["BUILD=cpu"], "cpu"),
    ],
)
def test_make_rebuilds_only_for_another_kind_of_device(
    nvidia_smi, tmp_path, made, arguments, builds
):
    nvidia_smi("")
    (tmp_path / ".conda/conda-meta").mkdir(parents=True)
    (tmp_path / f".conda/conda-meta/detectron2-0.6-{made}_0.json").touch()
    for name in ("environment.yml", "pyproject.toml", ".conda/.created", ".conda/.installed"):
        (tmp_path / name).touch()
    (tmp_path / "show.mk").write_text("show:\n\t+@echo override=$$CONDA_OVERRIDE_CUDA.\n")
    command = ["make", "--dry-run", "-f", ROOT / "Makefile", "-f", "show.mk", "env", "show"]
    plan = subprocess.check_output([*command, *arguments], cwd=tmp_path, text=True)
    assert f"/ {builds}*/" in plan if builds else "rm -rf" not in plan
    assert ("override=12.9." in plan) == ((builds or made) == "cuda")


@pytest.mark.skipif(not shutil.which("make"), reason="no make")
@pytest.mark.parametrize(("end", "left"), [("", "new"), ("exit 1", "old"), ("kill $PPID", "old")])
def test_make_keeps_the_environment_until_the_new_one_is_made(nvidia_smi, tmp_path, end, left):
    nvidia_smi("")
    (client := tmp_path / "micromamba").write_text(f'#!/bin/sh\nmkdir -p "$4/new"\n{end}\n')
    client.chmod(0o755)
    (tmp_path / ".conda/old").mkdir(parents=True)
    for name in ("environment.yml", ".conda/.created"):
        (tmp_path / name).touch()
    command = ["make", "-f", ROOT / "Makefile", ".conda/.created", "BUILD=cuda"]
    assert bool(subprocess.run(command, cwd=tmp_path).returncode) == bool(end)
    assert {file.name for file in (tmp_path / ".conda").iterdir()} == {".created", left}
    assert not (tmp_path / "build/earlier-env").exists()


def test_an_interrupted_launcher_waits_while_its_processes_save(tmp_path, monkeypatch):
    def save_on_sigterm(ready):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        ready.set()
        signal.sigwait([signal.SIGTERM])
        (tmp_path / "saved").touch()

    def launch(*_, **__):
        forking = multiprocessing.get_context("fork")
        forking.Process(target=save_on_sigterm, args=[ready := forking.Event()]).start()
        ready.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "launch", launch)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(KeyboardInterrupt):
        run.run(Namespace(num_gpus=2, num_machines=1, machine_rank=0, dist_url="auto"))
    assert (tmp_path / "saved").exists()


def test_the_processes_of_num_gpus_tear_their_groups_down(tmp_path, monkeypatch):
    def launch(main, *_, args, **__):
        dist.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
        main(*args)

    monkeypatch.setattr(run, "launch", launch)
    monkeypatch.setattr(run, "_main", lambda _: comm._get_global_gloo_group())
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    run.run(Namespace(num_gpus=2, num_machines=1, machine_rank=0, dist_url="auto"))
    assert not dist.is_initialized() and not comm._get_global_gloo_group.cache_info().currsize


def test_ranks_meet_before_they_gather(few_scenes, tmp_path, monkeypatch, quick_meteor):
    register_densecap_dataset("scenes", few_scenes)
    evaluator = DenseCapTrainer.build_evaluator(tiny_config({"OUTPUT_DIR": tmp_path}), "scenes_val")
    calls = []
    monkeypatch.setattr(comm, "synchronize", lambda: calls.append("barrier"))
    monkeypatch.setattr(comm, "gather", lambda _: calls.append("gather") or [])
    evaluator.evaluate()
    assert calls == ["barrier", "gather"]
