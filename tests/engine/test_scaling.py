import pytest
import torch
from detectron2.engine import DefaultTrainer
from helpers import ROOT, tiny_config

from densecap_d2 import DenseCapError, DenseCapTrainer, register_densecap_dataset
from densecap_d2.engine.scaling import scale_to, warn_of_late_stages
from densecap_d2.settings.reading import load_config

scale = DenseCapTrainer.auto_scale_workers


def test_the_papers_schedule_on_eight_gpus():
    cfg = load_config("tlstm_vgg16", ["VIS_PERIOD", "4"])
    cfg.freeze()
    scaled = scale(cfg, 8)
    solver = scaled.SOLVER
    assert (solver.IMS_PER_BATCH, solver.MAX_ITER, solver.WARMUP_ITERS) == (8, 50_000, 1000)
    assert (solver.STEPS, solver.RESTARTS) == ((12_500, 37_500), (25_000,))
    assert (solver.UNFREEZE_TRUNK_AT, solver.CHECKPOINT_PERIOD) == (25_000, 3125)
    assert (scaled.TEST.EVAL_PERIOD, scaled.VIS_PERIOD) == (6250, 1)
    assert (round(solver.BASE_LR, 4), round(solver.MOMENTUM, 4)) == (0.0597, 0.8508)
    assert (round(solver.CLIP_GRADIENTS.CLIP_VALUE, 2), solver.WARMUP_FACTOR) == (14.14, 1 / 8)
    assert scaled.is_frozen() and cfg.SOLVER.MAX_ITER == 400_000
    assert scale(cfg, 1) is cfg and scale(scaled, 8) is scaled


def test_adamw_takes_the_root_and_decays_as_much_for_each_image():
    cfg = load_config("cocg_resnet18_cpu", ["SOLVER.REFERENCE_WORLD_SIZE", "1"])
    solver = scale(cfg, 4).SOLVER
    assert (solver.IMS_PER_BATCH, solver.UNFREEZE_TRUNK_AT) == (32, -1)
    assert pytest.approx((0.002, 0.1)) == (solver.BASE_LR, solver.WEIGHT_DECAY)


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/[a-z]*.yaml")), ids=lambda f: f.stem)
def test_every_config_sees_as_many_images_on_any_number_of_processes(file):
    cfg = load_config(str(file))
    given = cfg.SOLVER
    for processes in (2, 3, 8, 64):
        solver = scale_to(cfg, processes).SOLVER
        batch = solver.IMS_PER_BATCH
        assert batch % processes == 0 and 0 <= batch - given.IMS_PER_BATCH < processes
        for key in ("MAX_ITER", "CHECKPOINT_PERIOD"):
            assert solver[key] * batch == pytest.approx(given[key] * given.IMS_PER_BATCH, abs=batch)


def test_a_reference_that_does_not_divide_the_batch_is_refused():
    with pytest.raises(DenseCapError, match=r"REFERENCE_WORLD_SIZE is 8.*which is 1"):
        scale(load_config("cocg_vgg16", ["SOLVER.REFERENCE_WORLD_SIZE", "8"]), 2)


def test_a_stage_after_the_last_step_is_named(caplog):
    for file in ROOT.glob("configs/[a-z]*.yaml"):
        warn_of_late_stages(load_config(str(file)))
    assert caplog.messages == []
    warn_of_late_stages(load_config("tlstm_vgg16", ["SOLVER.MAX_ITER", "200000"]))
    stages = "UNFREEZE_TRUNK_AT 200000, and the trunk never", "STEPS 300000,", "RESTARTS 200000,"
    assert all(stage in text for stage, text in zip(stages, caplog.messages, strict=True))


SCHEDULE = {
    "DATASETS.TRAIN": ("scenes_train",),
    "SOLVER.OPTIMIZER": "SGD",
    "SOLVER.IMS_PER_BATCH": 1,
    "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR",
    "SOLVER.MAX_ITER": 16,
    "SOLVER.GAMMA": 0.5,
    "SOLVER.STEPS": (4, 12),
    "SOLVER.CHECKPOINT_PERIOD": 8,
}


@pytest.fixture
def resumed(few_scenes, tmp_path, monkeypatch, caplog):
    """Makes a trainer as if for so many processes, which one process then stands in for."""
    register_densecap_dataset("scenes", few_scenes)
    caplog.set_level("INFO", "densecap_d2")  # The trainer then leaves the logger as it is.

    def make(processes, options=None):
        for_these = staticmethod(lambda cfg, _: scale(cfg, processes))
        monkeypatch.setattr(DenseCapTrainer, "auto_scale_workers", for_these)
        trainer = DenseCapTrainer(
            tiny_config(SCHEDULE | {"OUTPUT_DIR": tmp_path} | (options or {}))
        )
        trainer.resume_or_load()
        return trainer

    return make


def rate(trainer):
    """The rate that SGD with momentum has in effect."""
    return min(group["lr"] for group in trainer.optimizer.param_groups) / (1 - momentum(trainer))


def momentum(trainer):
    return trainer.optimizer.param_groups[0]["momentum"]


def test_a_run_resumes_with_another_number_of_processes(resumed, tmp_path, caplog):
    resumed(4).train()
    assert [resumed(n).start_iter for n in (1, 3, 4)] == [16, 5, 4]
    (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
    mean_gradients = []
    for processes in (1, 2, 4, 8):
        trainer = resumed(processes)
        assert (trainer.start_iter, trainer.max_iter) == (8 // processes, 16 // processes)
        assert rate(trainer) == pytest.approx(0.005 * processes)
        kept = trainer.optimizer.state[trainer.bare_model.roi_heads.encoder.fc6.weight]
        mean_gradients.append(kept["momentum_buffer"].norm().item() * (1 - momentum(trainer)))
    assert mean_gradients == pytest.approx(mean_gradients[:1] * 4, rel=1e-4) and mean_gradients[0]
    assert "changes apply" not in caplog.text

    trainer = resumed(2, {"SOLVER.BASE_LR": 0.01})
    assert rate(trainer) == pytest.approx(0.1) and "SOLVER.BASE_LR is" in caplog.text
    trainer.train()
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 7


def test_a_checkpoint_that_detectron2s_own_rule_scaled_resumes(resumed, tmp_path, caplog):
    """Version 0.2 left UNFREEZE_TRUNK_AT as it was, even where that was after the last step."""
    options = {"SOLVER.REFERENCE_WORLD_SIZE": 1, "SOLVER.UNFREEZE_TRUNK_AT": 8}
    earlier = DefaultTrainer.auto_scale_workers(tiny_config(SCHEDULE | options), 4)
    keys = "IMS_PER_BATCH", "BASE_LR", "MAX_ITER", "STEPS", "CHECKPOINT_PERIOD"
    as_scaled = {f"SOLVER.{key}": earlier.SOLVER[key] for key in keys}
    resumed(4, options | as_scaled | {"SOLVER.REFERENCE_WORLD_SIZE": 4}).train()
    (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
    assert [resumed(n, options).start_iter for n in (4, 1)] == [2, 8]
    assert "UNFREEZE_TRUNK_AT is 2 and was 8" in caplog.text
