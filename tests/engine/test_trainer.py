import itertools

import pytest
import torch
from helpers import CONTEXT, WORDS, flat, read_json, refusal, run, tiny_config, tiny_model, train

from densecap_d2 import DenseCapError, DenseCapTrainer, register_densecap_dataset
from densecap_d2.checkpoint.model_file import save_model
from densecap_d2.checkpoint.warm_start import initialise
from densecap_d2.engine.solver import build_optimizer, build_schedule
from densecap_d2.settings.reading import load_config

pytestmark = pytest.mark.usefixtures("quick_meteor")

STAGED = {
    "SOLVER.OPTIMIZER": "SGD",
    "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR",
    "SOLVER.MAX_ITER": 9,
    "SOLVER.GAMMA": 0.5,
    "SOLVER.STEPS": (2, 7),
    "SOLVER.RESTARTS": (4,),
    "SOLVER.UNFREEZE_TRUNK_AT": 4,
    "SOLVER.CHECKPOINT_PERIOD": 1,
    "SOLVER.CHECKPOINTS_KEPT": 0,
    "MODEL.BACKBONE.FREEZE_AT": 1,
}


@pytest.fixture
def make_trainer(few_scenes, tmp_path):
    """A trainer whose steps are the same in every run: one batch, and a seed for each step."""
    register_densecap_dataset("scenes", few_scenes)

    def make(options, resume=False, stop_at=None):
        torch.manual_seed(0)
        common = {
            "DATASETS.TRAIN": ("scenes_train",),
            "OUTPUT_DIR": tmp_path,
            "INPUT.RANDOM_FLIP": "none",
        }
        trainer = DenseCapTrainer(tiny_config(common | options))
        test_cfg = trainer.cfg.clone()
        test_cfg.TEST.TRUE_BOXES = True
        batch = next(iter(trainer.build_test_loader(test_cfg, "scenes_train")))
        trainer._trainer._data_loader_iter = itertools.repeat(batch)
        step = trainer.run_step

        def seeded_step():
            if trainer.iter == stop_at:
                raise KeyboardInterrupt
            torch.manual_seed(trainer.iter)
            step()

        trainer.run_step = seeded_step
        trainer.resume_or_load(resume)
        return trainer

    return make


def weights(path):
    return torch.load(path, weights_only=True)["model"]


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("tlstm", [1, 0.5, 1, 0.5]),
        ("jivc", [1, 1, 0.5]),
        ("cocg", [1, 0.5, 0.25, 0.125, 0.0625, 0.03125]),
    ],
)
def test_the_published_schedules(name, rates):
    cfg, model = load_config(f"{name}_vgg16"), tiny_model()
    optimizer = build_optimizer(cfg, model)
    schedule = build_schedule(cfg, optimizer)
    assert len(rates) * 100_000 == cfg.SOLVER.MAX_ITER

    def rate(name):
        parameter = model.get_parameter(name)
        return next(
            g["lr"] for g in optimizer.param_groups if any(p is parameter for p in g["params"])
        )

    for stage, expected in enumerate(rates):
        for step in (stage * 100_000, stage * 100_000 + 99_999):
            schedule.last_epoch = step - 1
            optimizer.step()
            schedule.step()
            assert rate("roi_heads.encoder.fc6.weight") == pytest.approx(0.001 * expected)
    base = rate("roi_heads.encoder.fc6.weight")
    assert rate("roi_heads.encoder.fc6.bias") == pytest.approx(2 * base)
    assert rate("roi_heads.decoder.lstms.caption.lstm.bias_ih_l0") == base
    trunk_factor = 1 if name == "cocg" else 0.1
    assert rate("backbone.features.9.weight") == pytest.approx(trunk_factor * base)


def test_clipping_is_of_the_global_norm():
    model = tiny_model()
    optimizer = build_optimizer(load_config("cocg_vgg16"), model)
    learning = [p for p in model.parameters() if p.requires_grad]
    for parameter in learning:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    gradients = torch.cat([p.grad.flatten() for p in learning])
    assert (
        gradients.norm().item() == pytest.approx(40, rel=1e-3) and gradients.unique().numel() == 1
    )


def test_the_trunk_trains_from_its_step_and_early_layers_never(make_trainer, tmp_path):
    make_trainer(STAGED).train()
    steps = [weights(tmp_path / f"model_{step:07d}.pth") for step in range(9)]

    def changes(key):
        return [not a[key].equal(b[key]) for a, b in itertools.pairwise(steps)]

    assert changes("backbone.features.0.weight") == [False] * 8
    assert changes("backbone.features.3.weight") == [False] * 3 + [True] * 5
    assert changes("roi_heads.encoder.fc6.weight") == [True] * 8


@pytest.mark.parametrize("stop_at", [3, 4, 6])
def test_resuming_gives_the_weights_of_an_unbroken_run(make_trainer, stop_at, tmp_path):
    make_trainer(STAGED | {"OUTPUT_DIR": tmp_path / "whole"}).train()
    with pytest.raises(KeyboardInterrupt):
        make_trainer(STAGED, stop_at=stop_at).train()
    resumed = make_trainer(STAGED, resume=True)
    assert resumed.start_iter == stop_at
    resumed.train()
    torch.testing.assert_close(
        weights(tmp_path / "model_final.pth"), weights(tmp_path / "whole/model_final.pth")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"INPUT.DENSECAP.VOCABULARY_SIZE": 5}, "another vocabulary"),
        ({f"{CONTEXT}.ORDER": "area"}, "ORDER 'location', not 'area'"),
    ],
)
def test_a_run_does_not_resume_with_another_design_or_vocabulary(make_trainer, options, message):
    make_trainer(STAGED).checkpointer.save("model")
    with pytest.raises(DenseCapError, match=f"Cannot resume.*{message}"):
        make_trainer(STAGED | options, resume=True)


@pytest.mark.parametrize(("stop_at", "kept"), [(3, True), (4, False)])
def test_a_restart_clears_the_momentum(make_trainer, stop_at, kept):
    trainer = make_trainer(STAGED, stop_at=stop_at)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert bool(trainer.optimizer.state) == kept


def test_a_checkpoint_is_never_half_written(make_trainer, tmp_path, monkeypatch):
    trainer = make_trainer({})
    trainer.checkpointer.save("model")
    before = {file: file.read_bytes() for file in tmp_path.iterdir() if file.is_file()}

    def fail(_, file):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(torch, "save", fail)
    for name in ("model", "another"):
        with pytest.raises(OSError):
            trainer.checkpointer.save(name)
    assert {file: file.read_bytes() for file in tmp_path.iterdir() if file.is_file()} == before


def test_the_best_model_is_kept_across_a_resume(make_trainer, tmp_path, monkeypatch):
    scores = iter([3.0, 7.0, 5.0, 6.0, 4.0])
    monkeypatch.setattr(DenseCapTrainer, "test", lambda *_: {"densecap": {"mAP": next(scores)}})
    options = STAGED | {"DATASETS.TEST": ("scenes_val",), "TEST.EVAL_PERIOD": 2}
    with pytest.raises(KeyboardInterrupt):
        make_trainer(options, stop_at=5).train()
    make_trainer(options, resume=True).train()
    torch.testing.assert_close(
        weights(tmp_path / "model_best.pth"), weights(tmp_path / "model_0000003.pth")
    )


def test_a_diverging_loss_stops_with_one_message(few_scenes, tmp_path, capsys):
    options = STAGED | {"SOLVER.BASE_LR": 1e20, "SOLVER.CLIP_GRADIENTS.ENABLED": False}
    with pytest.raises(SystemExit, match=r"diverged at step \d.*SOLVER.BASE_LR"):
        train(few_scenes, tmp_path, options)
    assert "Traceback" not in capsys.readouterr().err


def test_missing_java_stops_training_before_its_first_step(few_scenes, tmp_path, monkeypatch):
    def no_java():
        raise DenseCapError("needs Java")

    monkeypatch.setattr("densecap_d2.evaluation.evaluator.check_meteor", no_java)
    with pytest.raises(SystemExit, match="needs Java"):
        train(few_scenes, tmp_path, STAGED)
    assert not list(tmp_path.glob("*.pth"))


def test_predictions_outlive_a_failure_of_meteor(few_scenes, model_file, tmp_path, monkeypatch):
    def fail(*_):
        raise DenseCapError("Java failed.")

    monkeypatch.setattr("densecap_d2.evaluation.scoring.meteor_scores", fail)
    with pytest.raises(SystemExit, match=r"Java failed.*predictions\.json"):
        train(few_scenes, tmp_path, {"MODEL.WEIGHTS": model_file}, "--eval-only")
    assert read_json(tmp_path / "data_val/predictions.json")


@pytest.mark.parametrize("protocol", ["plain", "fcln"])
def test_the_evaluator_and_the_score_command_agree(few_scenes, model_file, tmp_path, protocol):
    flags = "--split", "test", "--protocol", protocol
    train(few_scenes, tmp_path, {"MODEL.WEIGHTS": model_file}, "--eval-only", *flags)
    run(
        "score",
        few_scenes,
        tmp_path / "data_test/predictions.json",
        "--json",
        tmp_path / "s.json",
        *flags,
    )
    values = read_json(tmp_path / "data_test/score.json")
    assert values == read_json(tmp_path / "s.json")
    assert values["detection_mAP"] > 0 and values["settings"]["proposals"] == 20


def test_captions_can_be_evaluated_on_the_true_boxes(few_scenes, model_file, tmp_path):
    train(few_scenes, tmp_path, {"MODEL.WEIGHTS": model_file}, "--eval-only", "--true-boxes")
    values = read_json(tmp_path / "data_val_true_boxes/score.json")
    assert values["true_boxes"] and "mAP" not in values
    assert values["matched"] == values["predictions"] == values["regions"] > 0


def test_fixed_cnn_and_rpn(make_trainer, model_file, tmp_path):
    options = {
        "MODEL.WEIGHTS": model_file,
        "SOLVER.FRESH_MODULES": ["roi_heads"],
        "SOLVER.FROZEN_MODULES": ["backbone", "proposal_generator"],
    }
    make_trainer(STAGED | options).train()
    before, after = weights(model_file), weights(tmp_path / "model_final.pth")
    same = {
        key.split(".")[0]
        for key in before
        if "bias_hh" not in key and before[key].equal(after[key])
    }
    assert same == {"backbone", "proposal_generator", "pixel_mean", "pixel_std", "pixel_order"}


def test_a_context_model_starts_from_its_context_free_one(tmp_path, caplog):
    plain = {f"{CONTEXT}.SOURCE": "", f"{CONTEXT}.ENTRY": ""}
    source = tiny_model(plain, seed=1)
    save_model(tmp_path / "tlstm.pth", source.state_dict(), tiny_config(plain))
    jivc = {f"{CONTEXT}.SOURCE": "ImageContext", f"{CONTEXT}.ENTRY": "late_sum"}
    jivc |= {"MODEL.WEIGHTS": tmp_path / "tlstm.pth"}
    fresh = {"SOLVER.FRESH_MODULES": load_config("jivc_vgg16").SOLVER.FRESH_MODULES}
    with caplog.at_level("INFO", "densecap_d2"):
        initialise(tiny_config(jivc | fresh), tiny_model(jivc))
    assert caplog.messages[-1].endswith(
        "New weights: roi_heads.decoder.lstms.context.lstm, roi_heads.decoder.classifier"
    )

    # Guidance starts at zero, so the guided model first says what its source said.
    guided, x = tiny_model(), [{"image": torch.randint(256, (3, 64, 64))}]
    initialise(tiny_config({"MODEL.WEIGHTS": tmp_path / "tlstm.pth"}), guided)
    assert guided(x)[0]["instances"].pred_captions == source(x)[0]["instances"].pred_captions


def test_fine_tuning_keeps_the_words_in_common(model_file):
    model, old = tiny_model(words=["zebra", "dog", "a"], seed=1), weights(model_file)
    initialise(tiny_config({"MODEL.WEIGHTS": model_file}), model)
    assert model.roi_heads.decoder.vocabulary.words == ("zebra", "dog", "a")
    old_rows = [0, 1, WORDS.index("dog") + 2, WORDS.index("a") + 2]
    for name in ("embedding.weight", "classifier.weight", "classifier.bias"):
        key = f"roi_heads.decoder.{name}"
        assert model.state_dict()[key][[0, 1, 3, 4]].equal(old[key][old_rows])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config-file", "nothing.yaml"], "cocg_vgg16"),
        (["--config-file", "cocg_scenes"], "Pass --data"),
        (["--config-file", "cocg_scenes", "--data", "nowhere"], "no such folder"),
        (["--config-file", "cocg_scenes", "SOLVER.SPEED", 3], "SOLVER.SPEED"),
        (["--config-file", "cocg_vgg16", "--num-gpus", 99], "torchrun"),
        (["--config-file", "cocg_vgg16", "--eval-only", *flat({"OUTPUT_DIR": "none"})], "no model"),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in refusal("train", *arguments)


@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_a_model_is_scored_in_the_precision_that_is_recorded(
    few_scenes, tmp_path, monkeypatch, in_bfloat16
):
    """Only a model with a bfloat16 backbone keeps its faster arithmetic."""
    monkeypatch.setattr("densecap_d2.modeling.precision.has_native_bfloat16", lambda: True)
    register_densecap_dataset("scenes", few_scenes)
    options = {"DATASETS.TEST": ("scenes_val",), "MODEL.VIT.BFLOAT16": in_bfloat16}
    model, seen = tiny_model(), set()

    def shortcuts():
        return model.mixed_inference, torch.backends.cudnn.allow_tf32

    model.backbone.register_forward_hook(lambda *_: seen.add(shortcuts()))
    DenseCapTrainer.test(tiny_config(options | {"OUTPUT_DIR": tmp_path}), model)
    assert seen == {(in_bfloat16, in_bfloat16)} and shortcuts() == (True, True)
    recorded = read_json(tmp_path / "scenes_val/score.json")["settings"]["precision"]
    assert recorded == ("bfloat16" if in_bfloat16 else "float32")
