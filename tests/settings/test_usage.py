"""A key that the user set works, or is named."""

import copy
import pickle
import re
import shutil

import pytest
import torch
from everyday.test_hub_vit import save as save_network
from helpers import (
    CONTEXT,
    ROOT,
    TINY,
    flat,
    model_input,
    read_json,
    refusal,
    run,
    tiny_config,
    tiny_model,
    train,
    write_json,
    write_picture,
)

from densecap_d2 import DenseCapError, DenseCaptioner, DenseCapTrainer, register_densecap_dataset
from densecap_d2.checkpoint import ModelFile, save_model
from densecap_d2.config import KEYS
from densecap_d2.modeling import DECODER_REGISTRY
from densecap_d2.modeling.decoders.lstm import LSTMDecoder
from densecap_d2.settings.origin import users_keys
from densecap_d2.settings.reading import flatten, load_config
from densecap_d2.settings.usage import Usage

pytestmark = pytest.mark.usefixtures("quick_meteor")

HEAD, DECODER = "MODEL.ROI_BOX_HEAD", "MODEL.DENSECAP.DECODER"
NO_CONTEXT = {f"{CONTEXT}.SOURCE": "", f"{CONTEXT}.ENTRY": ""}


def named(text):
    return set(re.findall(r"(\S+)(?: \(--\S+\))? has no effect", text))


@pytest.fixture
def named_by_training(few_scenes, tmp_path, capsys, monkeypatch, forget):
    monkeypatch.setattr(DenseCapTrainer, "train", lambda _: None)

    def start(options, *flags):
        forget()
        train(few_scenes, tmp_path / "out", options, *flags)
        return named(capsys.readouterr().err)

    return start


@pytest.fixture
def photo(tmp_path):
    return write_picture(tmp_path / "1.jpg")


def test_what_training_ignores_is_named(named_by_training):
    idle = {f"{HEAD}.{k}": v for k, v in {"NUM_FC": 3, "NUM_CONV": 1, "NORM": "GN"}.items()}
    idle |= {f"{HEAD}.NAME": "FastRCNNConvFCHead", f"{HEAD}.TRAIN_ON_PRED_BOXES": True}
    idle |= dict.fromkeys(["TEST.AUG.ENABLED", "MODEL.MASK_ON", "MODEL.LOAD_PROPOSALS"], True)
    idle |= {"SOLVER.STEPS": (5,), "SOLVER.GAMMA": 0.5, "SOLVER.MOMENTUM": 0.5}
    idle |= {"SOLVER.NESTEROV": True, "SOLVER.AMP.ENABLED": True, "INPUT.MIN_SIZE_TEST": 999}
    idle |= {f"{CONTEXT}.CLASS_NAMES": True, "MODEL.DENSECAP.DETECTOR.MIN_SIZE": 99}
    idle |= {"MODEL.TIMM.NAME": "x", "INPUT.CROP.SIZE": [0.5, 0.5], f"{DECODER}.OPTIONS.TYPO": 1}
    idle |= {"MODEL.ROI_HEADS.NUM_CLASSES": 3, "SOLVER.FRESH_MODULES": ["roi_heads"]}
    assert named_by_training(NO_CONTEXT | idle) == set(idle)


def test_what_training_uses_is_not(named_by_training, tmp_path):
    used = {"SOLVER.OPTIMIZER": "SGD", "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR"}
    used |= {"SOLVER.STEPS": (5,), "SOLVER.GAMMA": 0.5, "SOLVER.MOMENTUM": 0.5, "SEED": 3}
    used |= {"SOLVER.NESTEROV": True, "SOLVER.TRUNK_LR_FACTOR": 0.5, "SOLVER.RESTARTS": (3,)}
    used |= {"SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "norm", "SOLVER.CLIP_GRADIENTS.NORM_TYPE": 1}
    used |= {"INPUT.CROP.ENABLED": True, "INPUT.CROP.SIZE": [0.5, 0.5], "INPUT.MIN_SIZE_TEST": 99}
    used |= {"TEST.SHOWN.REGIONS": 3, "TEST.EVAL_PERIOD": 5, "TEST.PROTOCOL": "fcln"}
    used |= {"DATALOADER.ASPECT_RATIO_GROUPING": False, "VIS_PERIOD": 9, "CUDNN_BENCHMARK": False}
    used |= {f"{HEAD}.BBOX_REG_LOSS_TYPE": "giou", f"{CONTEXT}.ORDER": "area"}
    used |= {"MODEL.BACKBONE.FREEZE_AT": 1, "MODEL.BACKBONE.WEIGHTS": ""}
    assert named_by_training(used) == set()


def test_a_hub_transformer_has_no_weights_to_load_freeze_or_train(named_by_training, tmp_path):
    save_network(tmp_path / "vit")
    vit = {"MODEL.BACKBONE.NAME": "build_hub_vit_backbone", "MODEL.VIT.NAME": tmp_path / "vit"}
    vit |= {"MODEL.VIT.LAYERS": [2], "MODEL.RPN.IN_FEATURES": ["p4"]}
    vit |= {"MODEL.ROI_HEADS.IN_FEATURES": ["p4"]}
    idle = {"MODEL.BACKBONE.WEIGHTS": "missing.pth", "MODEL.BACKBONE.FREEZE_AT": 1}
    idle |= {"SOLVER.TRUNK_LR_FACTOR": 0.5, "SOLVER.UNFREEZE_TRUNK_AT": 0}
    assert named_by_training(vit | idle) == {*idle, "MODEL.VGG.WIDTHS"}


def test_keys_are_named_before_objects_are_detected(few_scenes, tmp_path, capsys, monkeypatch):
    def detect(*_, **__):
        raise DenseCapError("Detecting.")

    monkeypatch.setattr("densecap_d2.engine.datasets.detect_objects", detect)
    with pytest.raises(SystemExit, match="Detecting"):
        train(few_scenes, tmp_path, {"MODEL.DENSECAP.DETECTOR.NAME": "a", "MODEL.MASK_ON": True})
    assert named(capsys.readouterr().err) == {"MODEL.MASK_ON"}


def test_evaluating_forgives_the_keys_of_training(named_by_training, model_file):
    options = {"MODEL.WEIGHTS": model_file, "SOLVER.BASE_LR": 0.5, "TEST.AUG.ENABLED": True}
    assert named_by_training(options, "--eval-only") == {"TEST.AUG.ENABLED"}


def test_a_config_from_python_is_checked_too(few_scenes, tmp_path, caplog):
    register_densecap_dataset("mine", few_scenes)
    cfg = tiny_config({"OUTPUT_DIR": tmp_path, "DATASETS.TRAIN": ("mine_train",)})
    cfg.SOLVER.MOMENTUM = 0.1
    DenseCapTrainer(cfg).resume_or_load(resume=False)
    assert named(caplog.text) == {"SOLVER.MOMENTUM"}


def test_no_key_is_named_that_a_whole_run_goes_on_to_read(few_scenes, tmp_path, caplog):
    register_densecap_dataset("mine", few_scenes)
    options = {"DATASETS.TRAIN": ("mine_train",), "DATASETS.TEST": ("mine_val",), "VIS_PERIOD": 1}
    cfg = tiny_config(options | {"OUTPUT_DIR": tmp_path, "SOLVER.MAX_ITER": 1})
    trainer = DenseCapTrainer(cfg, set_keys=dict(flatten(cfg)))
    trainer.resume_or_load(resume=False)
    trainer.train()
    unread = set(re.findall(r"(\S+) has no effect with this model", caplog.text))
    assert "MODEL.MASK_ON" in unread and not unread & trainer._usage.read


def test_no_key_of_a_shipped_config_is_the_users(tmp_path):
    for file in (ROOT / "configs").glob("*.yaml"):
        assert users_keys(load_config(str(file))) == set(), file
    mine = tmp_path / "mine.yaml"
    mine.write_text("_BASE_: cocg_siglip.yaml\nSOLVER: {UNFREEZE_TRUNK_AT: 0}")
    (tmp_path / "config.yaml").write_text(load_config(str(mine)).dump())
    for file in (mine, tmp_path / "config.yaml"):
        assert users_keys(load_config(str(file))) == {"SOLVER.UNFREEZE_TRUNK_AT"}


def test_only_reading_counts_as_reading():
    usage = Usage(plain := tiny_config(), ())
    cfg = usage.cfg
    cfg.freeze()
    assert cfg.dump() == plain.dump() and pickle.loads(pickle.dumps(cfg)) == plain
    assert (clone := copy.deepcopy(cfg)).is_frozen() and not usage.read
    assert clone.get("SEED") == 1 and dict(**cfg.SOLVER.AMP) == {"ENABLED": False}
    assert {"SEED", "SOLVER.AMP.ENABLED"} <= usage.read and "SOLVER.GAMMA" not in usage.read


@DECODER_REGISTRY.register()
class DecoderWithOptions(LSTMDecoder):
    def __init__(self, cfg, vocabulary):
        super().__init__(cfg, vocabulary)
        self.prompt = cfg.MODEL.DENSECAP.DECODER.OPTIONS.get("PROMPT", "")
        self.for_later = cfg.MODEL.DENSECAP.SEARCH


def test_a_new_decoder_declares_nothing_and_takes_overrides(tmp_path, caplog):
    own = {f"{DECODER}.NAME": "DecoderWithOptions"}
    own |= {"MODEL.DENSECAP.FREE_KEYS": [f"{DECODER}.OPTIONS.*"]}
    save_model(tmp_path / "m.pth", tiny_model(own).state_dict(), tiny_config(own))
    options = {f"{DECODER}.OPTIONS.PROMPT": "Say it", f"{DECODER}.OPTIONS.PROMTP": "Say"}
    options |= {"MODEL.DENSECAP.SEARCH.TEXT_BIAS": 1, "MODEL.DENSECAP.DROPOUT": 0.3}
    captioner = DenseCaptioner.load(tmp_path / "m.pth", overrides=flat(options))
    assert captioner.model.roi_heads.decoder.prompt == "Say it"
    assert named(caplog.text) == {f"{DECODER}.OPTIONS.PROMTP", "MODEL.DENSECAP.DROPOUT"}


def test_commands_take_overrides(model_file, photo, tmp_path, capsys, monkeypatch):
    out, model = tmp_path / "p.json", ("--model", model_file)
    shown = flat({"TEST.SHOWN.REGIONS": 2, "TEST.SHOWN.SCORE_THRESH": -1, "MODEL.MASK_ON": True})
    for words in ([photo, *shown, *model], [photo, *model, *shown]):
        run("predict", *words, "--json", out)
        assert len(read_json(out)) == 2 and named(capsys.readouterr().err) == {"MODEL.MASK_ON"}
    run("search", "a dog", photo, *model, "--json", out, "TEST.SHOWN.SEARCH_THRESH", 99)
    assert read_json(out) == []
    run("export", model_file, "--output", tmp_path / "m.pth", *shown[:2])
    assert ModelFile.read(tmp_path / "m.pth").config().TEST.SHOWN.REGIONS == 2

    def create_server(worker, **_):
        raise DenseCapError(f"Shows {worker.captioner.cfg.TEST.SHOWN.REGIONS}")

    monkeypatch.setattr("densecap_d2.deploy.server.create_server", create_server)
    assert "Shows 2" in refusal("serve", *model, "--port", 0, *shown)


def test_overrides_are_checked_and_told_from_files(model_file, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predict = "predict", shutil.copy(photo, "TEST.JPG"), "--model", model_file
    run(*predict, "--jsonl", "lines.jsonl")
    assert "lines.jsonl" in refusal(*predict, "--jsonl", "lines.jsonl", "TEST.SHOWN.REGIONS", 1)
    assert "TEST.NOTHING" in refusal(*predict, "TEST.NOTHING", 1)
    assert "--model" in refusal(*predict, "MODEL.WEIGHTS", model_file)
    assert "DIM 16, not 8" in refusal(*predict, "MODEL.DENSECAP.DIM", 8)


def test_flags_without_effect_are_named(photo, tmp_path, capsys):
    save_model(tmp_path / "m.pth", tiny_model(NO_CONTEXT).state_dict(), tiny_config(NO_CONTEXT))
    rows = [{"file_name": "1.jpg", "image_id": 1, "bbox": [1, 1, 30, 30]}]
    file, predict = write_json(tmp_path / "b.json", rows), ("predict", photo, "--model")
    run(*predict, tmp_path / "m.pth", "--boxes", file, "--score-thresh", 0.5, "--objects", file)
    assert named(capsys.readouterr().err) == {"score_thresh", "objects"}
    run(*predict, tmp_path / "m.pth", "--score-thresh", 0.5)
    assert not named(capsys.readouterr().err)


@pytest.mark.parametrize("kind", ["giou", "diou", "ciou"])
@pytest.mark.parametrize("regions", [0, 3])
def test_the_box_loss_can_be_of_overlap(kind, regions, storage):
    x, losses = [model_input(regions)], []
    for name in ("smooth_l1", kind):
        model = tiny_model({f"{HEAD}.BBOX_REG_LOSS_TYPE": name}).train()
        losses.append(model(x))
    plain, overlap = losses
    assert plain["loss_caption"] == overlap["loss_caption"]
    assert (plain["loss_box"] != overlap["loss_box"]) == bool(regions)
    overlap["loss_box"].backward()
    gradients = torch.cat([p.grad.flatten() for p in model.roi_heads.decoder.locator.parameters()])
    assert gradients.isfinite().all() and gradients.any() == bool(regions)


def test_giou_has_its_known_value():
    head = tiny_model({f"{HEAD}.BBOX_REG_LOSS_TYPE": "giou"}).roi_heads
    proposed, true = torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([[0.0, 0, 20, 10]])
    exact = head.box2box_transform.get_deltas(proposed, true)
    losses = [head.targets._overlap_loss(proposed, true, d).item() for d in (0 * exact, exact)]
    assert losses == pytest.approx([0.5, 0], abs=1e-5)


@pytest.mark.parametrize("key", [name for name, key in KEYS.items() if key.choices or key.registry])
def test_a_bad_value_gets_the_choices(key):
    value = 7 if key.endswith("DEPTH") else "other"
    message = refusal("train", "--config-file", "cocg_scenes", *flat(TINY | {key: value}))
    assert f"{key} is {value!r}. Use one of" in message


def test_a_python_config_and_machines_without_an_address_are_refused(tmp_path):
    (tmp_path / "lazy.py").write_text("model = dict(a=1)")
    assert "Give a YAML" in refusal("train", "--config-file", tmp_path / "lazy.py")
    machines = "train", "--config-file", "cocg_scenes", "--num-machines", 2
    assert "--dist-url tcp://" in refusal(*machines)
    meeting = "--dist-url", f"file://{tmp_path}/meeting"
    assert "from 0 to 1" in refusal(*machines, *meeting, "--machine-rank", 2)
