"""Several runs in one folder, and resuming with something changed."""

import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
from urllib.error import URLError

import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import TINY, flat, read_json, run, train, write_dataset, write_json
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from densecap_d2 import DenseCapError, DenseCapMapper, DenseCapTrainer
from densecap_d2.checkpoint import find_model
from densecap_d2.modeling.detectors import ObjectDetector
from densecap_d2.visualization.drawing import draw

pytestmark = pytest.mark.usefixtures("quick_meteor")

SHORT = {"SOLVER.MAX_ITER": 3, "SOLVER.CHECKPOINT_PERIOD": 2, "DATASETS.TEST": ()}


@pytest.fixture
def go(few_scenes, tmp_path, forget, monkeypatch):
    """Runs `train` in one output folder, and returns the steps that it took."""
    step, plan = DenseCapTrainer.run_step, {}

    def counted(self):
        if self.iter == plan["kill_at"]:
            raise KeyboardInterrupt
        step(self)
        plan["steps"].append(self.iter)
        for number in plan["signals"].get(self.iter, ()):
            signal.raise_signal(number)

    monkeypatch.setattr(DenseCapTrainer, "run_step", counted)

    def start(*flags, options=None, data=few_scenes, kill_at=None, signals=None):
        forget()
        plan.update(steps=[], kill_at=kill_at, signals=signals or {})
        try:
            train(data, tmp_path / "out", SHORT | (options or {}), *flags)
        except SystemExit as stop:
            if stop.code not in (130, 143):
                raise
        return plan["steps"]

    # A shell makes a background job ignore SIGINT, and training leaves an ignored signal so.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.signal(signal.SIGINT, inherited)


def move_a_box(data):
    images = read_json(data / "region_descriptions.json")
    images[0]["regions"][0]["x"] += 1
    write_json(data / "region_descriptions.json", images)


@pytest.fixture
def copied(few_scenes, tmp_path):
    ignore = shutil.ignore_patterns(".*")
    return shutil.copytree(few_scenes, tmp_path / "copy", ignore=ignore)


def test_a_killed_run_neither_takes_over_nor_destroys_the_run_before_it(go, copied, tmp_path):
    out = tmp_path / "out"
    go(options={"DATASETS.TEST": ("data_val",)})
    first = {name: (out / name).read_bytes() for name in ("model_best.pth", "model_final.pth")}
    move_a_box(copied)
    with pytest.raises(SystemExit, match="trained on other data"):
        go("--resume", data=copied)

    go(data=copied, kill_at=1)
    assert find_model(out).read_bytes() == first["model_best.pth"]
    assert go("--resume", data=copied) == [0, 1, 2]
    assert find_model(out).read_bytes() not in first.values()
    go()
    assert {name: (out / f"earlier_{name}").read_bytes() for name in first} == first
    assert (out / "earlier_2_model_final.pth").exists()


def checkpoints(folder):
    return sorted(int(file.stem[-7:]) for file in folder.glob("model_0*.pth"))


def test_a_run_keeps_its_last_checkpoints_and_all_of_the_run_before(go, tmp_path):
    out, options = tmp_path / "out", {"SOLVER.MAX_ITER": 7, "SOLVER.CHECKPOINT_PERIOD": 1}
    go(options=options, kill_at=5)
    assert checkpoints(out) == [2, 3, 4]
    shutil.copy(out / "model_0000002.pth", out / "model_0000000.pth")  # Not the run's own.
    go("--resume", options=options)
    assert checkpoints(out) == [0, 4, 5, 6]
    first = {file.name: file.read_bytes() for file in out.glob("*.pth")}
    go(options=options | {"SEED": 2, "SOLVER.CHECKPOINTS_KEPT": 1})
    assert checkpoints(out) == [6]
    assert {name: (out / f"earlier_{name}").read_bytes() for name in first} == first


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_after_saving_its_step(go, tmp_path, number):
    options = {"SOLVER.MAX_ITER": 4, "SOLVER.CHECKPOINT_PERIOD": 99, "DATASETS.TEST": ("data_val",)}
    handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)))
    assert go(options=options, signals={0: [number]}) == [0]
    assert go("--resume", options=options, signals={2: [number]}) == [1, 2]
    assert go("--resume", options=options, signals={3: [number]}) == [3]
    assert checkpoints(tmp_path / "out") == [0, 2] and not (tmp_path / "out/data_val").exists()
    assert go("--resume", options=options) == [] and (tmp_path / "out/model_best.pth").exists()
    saved = torch.load(tmp_path / "out/model_final.pth")["trainer"]["_trainer"]["optimizer"]
    assert {state["step"].item() for state in saved["state"].values()} == {4}
    assert list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD))) == handlers


def test_a_signal_that_also_kills_the_loaders_workers_loses_no_step(go, tmp_path, monkeypatch):
    """The process that signals is not the workers' parent, as with Slurm and torchrun."""
    others, step = set(multiprocessing.active_children()), torch.optim.AdamW.zero_grad

    def signalled(optimizer):
        (worker,) = set(multiprocessing.active_children()) - others
        subprocess.run(f"kill -TERM {os.getpid()} {worker.pid}", shell=True, check=True)
        multiprocessing.connection.wait([worker.sentinel])
        step(optimizer)

    monkeypatch.setattr(torch.optim.AdamW, "zero_grad", signalled)
    assert go(options={"DATALOADER.NUM_WORKERS": 1}) == checkpoints(tmp_path / "out") == [0]


def test_a_second_ctrl_c_stops_at_once(go, tmp_path):
    assert go(signals={0: [signal.SIGINT] * 2}) == [0]
    assert checkpoints(tmp_path / "out") == []


def test_a_signal_ends_an_evaluation_and_loses_no_step(go, monkeypatch):
    def test(*_):
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("the evaluation went on")

    with monkeypatch.context() as patch:
        patch.setattr(DenseCapTrainer, "test", test)
        assert go(options={"TEST.EVAL_PERIOD": 1}) == [0]
    assert go("--resume") == [1, 2]


def test_a_resumed_run_with_a_seed_goes_on_to_other_images(go, monkeypatch):
    seen, mapper = [], DenseCapMapper.__call__
    monkeypatch.setattr(
        DenseCapMapper, "__call__", lambda self, x: seen.append(x["image_id"]) or mapper(self, x)
    )
    options = {"SOLVER.MAX_ITER": 4, "SEED": 1}
    go(options=options, kill_at=2)
    go("--resume", options=options)
    assert len(seen) == 8 and seen[:4] != seen[4:]


def test_an_earlier_runs_model_never_passes_for_the_killed_runs(go, copied, tmp_path, capsys):
    go()
    final = torch.load(tmp_path / "out/model_final.pth")
    del final["data"]  # The first release recorded none.
    torch.save(final, tmp_path / "out/model_final.pth")
    move_a_box(copied)
    go(data=copied, kill_at=0)
    run("export", tmp_path / "out", "--output", tmp_path / "m.pth")
    assert "model_final.pth is of an earlier run" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="has saved no checkpoint yet"):
        go("--resume", "--eval-only", data=copied)
    assert go("--resume", data=copied) == [0, 1, 2]


def test_a_failed_evaluation_leaves_no_score_that_looks_current(go, tmp_path):
    earlier = write_json(tmp_path / "out/data_val/score.json", "earlier")
    options = {"DATASETS.TEST": ("data_val",), "MODEL.WEIGHTS": write_json(tmp_path / "m.pth", 0)}
    with pytest.raises(SystemExit, match="not a PyTorch weights file"):
        go("--eval-only", options=options)
    assert not earlier.exists() and read_json(f"{earlier}.stale") == "earlier"


@pytest.mark.parametrize("key", ["MAX_ITER", "CHECKPOINT_PERIOD", "IMS_PER_BATCH"])
def test_a_count_of_zero_is_refused(go, key):
    with pytest.raises(SystemExit, match=f"{key} is 0. Make it 1 or more"):
        go(options={f"SOLVER.{key}": 0})


def test_a_run_that_was_started_again_by_mistake_can_still_be_resumed(go):
    go(kill_at=2)
    go(kill_at=0)
    assert go("--resume") == [2]


def test_a_full_disk_leaves_the_earlier_model_and_one_line(go, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    go()
    before = find_model(tmp_path / "out").read_bytes()
    monkeypatch.setattr(torch, "save", full)
    with pytest.raises(SystemExit, match="No space left"):
        go()
    assert find_model(tmp_path / "out").read_bytes() == before
    assert "Traceback" not in capsys.readouterr().err


def test_a_changed_solver_applies_on_resuming_and_keeps_the_moments(go, tmp_path, capsys):
    constant = {"SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR", "SOLVER.STEPS": ()}
    go(options=constant | {"SOLVER.DECODER_LR_FACTOR": 4.0}, kill_at=2)
    new = {"SOLVER.BASE_LR": 0.125, "SOLVER.DECODER_LR_FACTOR": 1.0, "SOLVER.WEIGHT_DECAY": 0.25}
    assert go("--resume", options=constant | new) == [2]
    assert "SOLVER.BASE_LR is 0.125 and was" in capsys.readouterr().err

    saved = torch.load(tmp_path / "out/model_final.pth")["trainer"]["_trainer"]["optimizer"]
    assert {group["lr"] for group in saved["param_groups"]} == {0.125}
    assert max(group["weight_decay"] for group in saved["param_groups"]) == 0.25
    assert {state["step"].item() for state in saved["state"].values()} == {3}
    assert '"lr": 0.125' in (tmp_path / "out/metrics.json").read_text()


def test_a_change_that_cannot_apply_is_refused(go):
    go()
    with pytest.raises(SystemExit, match=r"BASE_LR is 0\.5.*leave none of SOLVER.MAX_ITER"):
        go("--resume", options={"SOLVER.BASE_LR": 0.5})
    with pytest.raises(SystemExit, match=r"OPTIMIZER is 'SGD'.*cannot change"):
        go("--resume", options={"SOLVER.OPTIMIZER": "SGD", "SOLVER.MAX_ITER": 9})
    assert go("--resume", options={"MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.9}) == []


def test_moved_data_is_the_same_and_edited_data_is_announced(go, copied, capsys):
    go(kill_at=2)
    assert go("--resume", data=copied) == [2]
    assert "changes" not in capsys.readouterr().err
    move_a_box(copied)
    assert go("--resume", data=copied, options={"SOLVER.MAX_ITER": 4}) == [3]
    assert "their labels have changed" in capsys.readouterr().err


def test_inputs_in_the_output_folder_are_not_overwritten(few_scenes, model_file, tmp_path):
    (config := tmp_path / "config.yaml").write_text("_BASE_: cocg_scenes.yaml")
    start = shutil.copy(model_file, tmp_path / "model_0000001.pth")
    options = TINY | SHORT | {"OUTPUT_DIR": tmp_path, "MODEL.WEIGHTS": start}
    run("train", "--config-file", config, "--data", few_scenes, *flat(options))
    assert config.read_text() == "_BASE_: cocg_scenes.yaml"
    assert "MAX_ITER: 3" in (tmp_path / "config_used.yaml").read_text()
    assert (tmp_path / "earlier_model_0000001.pth").read_bytes() == model_file.read_bytes()


def test_the_log_starts_with_the_device_and_tensorboard_gets_captions(go, tmp_path, monkeypatch):
    texts = []
    monkeypatch.setattr(
        "densecap_d2.engine.pictures.draw",
        lambda bgr, boxes, captions: texts.extend(captions) or draw(bgr, boxes, captions),
    )
    monkeypatch.setattr("densecap_d2.engine.pictures.PICTURES", 1)
    go(options={"VIS_PERIOD": 3, "MODEL.DENSECAP.END_PENALTY": 99.0})
    assert "Device: cpu" in (tmp_path / "out/log.txt").read_text().splitlines()[0]
    assert "captions/1" in EventAccumulator(str(tmp_path / "out")).Reload().Tags()["images"]
    assert [len(text.split()) for text in texts] == [TINY["MODEL.DENSECAP.MAX_TOKENS"]] * 6


def test_tensorboards_pictures_do_not_alter_the_training(go, tmp_path, monkeypatch):
    monkeypatch.setattr("densecap_d2.engine.pictures.PICTURES", 1)
    models = []
    for period in (1, 99):
        monkeypatch.setattr("densecap_d2.engine.pictures._MIN_PERIOD", period)
        go(options={"SEED": 1})
        models.append(torch.load(tmp_path / "out/model_final.pth")["model"])
    assert all(value.equal(models[1][key]) for key, value in models[0].items())


def test_a_run_keeps_its_detector_unless_another_is_named(go, copied, monkeypatch, capsys):
    key, used = "MODEL.DENSECAP.DETECTOR", set()

    def detect(self, bgr):
        used.add((self.name, self.min_size))
        nothing = {"pred_boxes": Boxes(torch.zeros(0, 4)), "scores": torch.zeros(0)}
        return Instances(bgr.shape[:2], **nothing, labels=[])

    def detectors(*flags, **more):
        for file in list(copied.rglob("objects*.json*")):  # With the journals of earlier runs.
            file.unlink()
        used.clear()
        go(*flags, data=copied, **more)
        return used

    monkeypatch.setattr(ObjectDetector, "__call__", detect)
    own, scored = {f"{key}.NAME": "own", f"{key}.MIN_SIZE": 77}, {"DATASETS.TEST": ("data_val",)}
    assert detectors(options=own, kill_at=2) == {("own", 77)}
    assert detectors("--resume") == {("own", 77)}
    assert "changes apply" not in capsys.readouterr().err
    assert detectors("--eval-only", "--split", "test", "--resume", options=scored) == {("own", 77)}
    assert detectors("--eval-only", options=scored | {f"{key}.MIN_SIZE": 5}) == {("own", 5)}
    assert detectors("--eval-only", options=scored | {f"{key}.NAME": "new"}) == {("new", 384)}


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_without_a_gradient_scaler_resumes_with_one(go, monkeypatch, tmp_path):
    go(kill_at=2)
    monkeypatch.setattr("densecap_d2.engine.trainer.needs_loss_scaling", lambda *_: True)
    monkeypatch.setattr("torch.cuda.amp.GradScaler", lambda: torch.amp.GradScaler("cpu"))
    resumed = []
    monkeypatch.setattr(DenseCapTrainer, "train", lambda self: resumed.append(self))
    go("--resume")
    (trainer,) = resumed
    assert trainer.start_iter == 2 and trainer._trainer.grad_scaler.get_scale() == 2**16
    assert {state["step"].item() for state in trainer.optimizer.state.values()} == {2}


def test_a_workers_error_is_one_message_and_is_logged(go, tmp_path, monkeypatch, capsys):
    def unreadable(*_):
        raise DenseCapError("1.png is cut short.")

    monkeypatch.setattr("densecap_d2.data.mapper.read_picture", unreadable)
    with pytest.raises(SystemExit, match=r"^error: 1\.png is cut short\.$"):
        go(options={"DATALOADER.NUM_WORKERS": 1})
    log = (tmp_path / "out/log.txt").read_text()
    assert log.endswith("error: 1.png is cut short.\n")
    assert "Traceback" not in log + capsys.readouterr().err


def test_a_bug_is_logged_with_its_traceback(go, tmp_path, monkeypatch):
    monkeypatch.setattr(DenseCapTrainer, "resume_or_load", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        go()
    assert "ZeroDivisionError" in (tmp_path / "out/log.txt").read_text()


def test_a_zoo_that_cannot_be_reached_is_one_message(go, tmp_path, monkeypatch, caplog):
    def offline(*_, **__):
        raise URLError("no network")

    monkeypatch.setenv("FVCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("urllib.request.urlretrieve", offline)
    with pytest.raises(SystemExit, match=r"Cannot download .*no network"):
        go(options={"MODEL.BACKBONE.WEIGHTS": "detectron2://zoo/model.pkl"})
    assert not [record for record in caplog.records if record.name.startswith("iopath")]


def test_the_reports_count_what_the_model_gets(go, tmp_path, capsys):
    dog, long = (1, 1, 30, 30, "a dog"), (5, 5, 30, 30, "a very " * 6 + "big dog")
    data = write_dataset(tmp_path / "data", {1: [dog, long, (70, 9, 30, 9, "sky")], 2: [long]})
    left = "2 of 4 regions, in 1 of 2 images (left out: 2 of over 10 words)"
    run("prepare", data)
    assert left in capsys.readouterr().out
    options = {"INPUT.DENSECAP.EDGE_BOXES": "drop", "DATASETS.TEST": ("data_train",)}
    go(data=data, options=options | {"SOLVER.MAX_ITER": 1})
    log = capsys.readouterr().err
    assert "learns from 1 of 4 regions, in 1 of 2 images" in log and "1 at the picture's" in log
    assert f"protocol plain counts {left}" in log
    assert read_json(tmp_path / "out/data_train/score.json")["regions"] == 2
