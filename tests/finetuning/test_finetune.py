"""`finetune` on a tiny model. benchmarks/finetune.py measures what the shipped ones learn."""

import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.structures import BoxMode
from helpers import (
    CONTEXT,
    WORDS,
    read_json,
    refusal,
    run,
    tiny_config,
    tiny_model,
    write_dataset,
    write_json,
    write_picture,
)
from PIL import Image

from densecap_d2 import DenseCaptioner
from densecap_d2.checkpoint import local_path
from densecap_d2.checkpoint.model_file import ModelFile, save_model
from densecap_d2.evaluation.scoring import Predicted
from densecap_d2.finetuning.pictures import open_data, rehearsed, split_pictures
from densecap_d2.finetuning.settings import TRAIN, set_schedule, starting_config, suit_phrases
from densecap_d2.finetuning.trainer import FineTuner
from densecap_d2.finetuning.verdict import Predictions, in_words, judge
from densecap_d2.settings.reading import load_config

PLAIN = {
    f"{CONTEXT}.SOURCE": "",
    f"{CONTEXT}.ENTRY": "",
    "MODEL.DENSECAP.NORMALIZE_CODES": True,
    "MODEL.DENSECAP.EMIT_UNKNOWN": False,
}
LABELS = {i: [(10, 10, 40, 40, "a blorp")] for i in range(1, 6)}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    path = tmp_path_factory.mktemp("start") / "start.pth"
    save_model(path, tiny_model(PLAIN).state_dict(), tiny_config(PLAIN))
    return path


@pytest.fixture
def finetune(start, tmp_path, quick_meteor, monkeypatch):
    """Runs the command, and returns the steps that it took."""
    monkeypatch.setattr("densecap_d2.finetuning.run.check_meteor", lambda: None)
    write_dataset(tmp_path / "data", LABELS, split=None)
    step, plan = FineTuner.run_step, {}

    def counted(self):
        if self.iter == plan["kill_at"]:
            raise KeyboardInterrupt
        plan["steps"].append(self.iter)
        step(self)

    monkeypatch.setattr(FineTuner, "run_step", counted)

    def go(
        *options, data=tmp_path / "data", output=tmp_path / "my model é", hints=(), kill_at=None
    ):
        plan.update(steps=[], kill_at=kill_at)
        short = "SOLVER.MAX_ITER", 4, "SOLVER.CHECKPOINT_PERIOD", 2, "SOLVER.IMS_PER_BATCH", 2
        run("finetune", data, "--output", output, "--model", start, *hints, *short, *options)
        return plan["steps"]

    return go


def test_it_learns_a_word_keeps_the_old_ones_and_gives_a_verdict(finetune, start, tmp_path, capsys):
    finetune("SOLVER.MAX_ITER", 40, "SOLVER.BASE_LR", 0.03, "SOLVER.CHECKPOINT_PERIOD", 40)
    output = tmp_path / "my model é"
    old, new = DenseCaptioner.load(start), DenseCaptioner.load(output)
    assert new.model.roi_heads.decoder.vocabulary.words == (*WORDS, "blorp")
    statistics = [c.model.roi_heads.encoder.norm.running_mean for c in (old, new)]
    assert torch.equal(*statistics)

    verdict = read_json(output / "verdict.json")
    assert verdict["pictures"] == 2 and verdict["new_words"] == {"blorp": {"regions": 2, "said": 2}}
    printed = capsys.readouterr().out
    assert printed.startswith("Too few to tell") and "95%" in printed and "given" not in printed
    assert (output / "before_after.html").read_text().count('"Your labels"') == 2
    assert load_config(output / "config.yaml").SOLVER.MAX_ITER == 40
    assert not list(output.rglob("*.sqlite"))
    assert {file.name for file in output.glob("*.pth")} == {"model_best.pth", "model_final.pth"}
    run("predict", tmp_path / "data/images/1.jpg", "--model", output, "--top-k", 1)
    assert "1.jpg" in capsys.readouterr().out


def test_the_same_command_resumes_and_other_labels_start_anew(finetune, tmp_path, capsys):
    with pytest.raises(SystemExit, match="130"):
        finetune(kill_at=3)
    run("predict", tmp_path / "data/images/1.jpg", "--model", tmp_path / "my model é")
    assert "is of an unfinished run" in capsys.readouterr().err
    assert finetune() == [2, 3]
    assert "unfinished" not in capsys.readouterr().err
    assert finetune() == []
    finished = (tmp_path / "my model é/model_best.pth").read_bytes()
    write_dataset(tmp_path / "data", {i: [(9, 9, 44, 44, "a blorp")] for i in LABELS}, split=None)
    assert finetune() == [0, 1, 2, 3]
    assert (tmp_path / "my model é/earlier_model_best.pth").read_bytes() == finished


def test_sigterm_loses_no_step_and_leaves_no_checkpoint_behind(finetune, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        step = FineTuner.run_step
        patch.setattr(
            FineTuner, "run_step", lambda self: (step(self), signal.raise_signal(signal.SIGTERM))
        )
        with pytest.raises(SystemExit, match="143"):
            finetune()
    assert finetune() == [1, 2, 3]
    assert not list(tmp_path.glob("my model é/*model_0*"))


def test_the_users_files_in_the_output_folder_are_kept(finetune, tmp_path):
    names = "config.yaml", "metrics.json", "log.txt", "verdict.json", "before_after.html"
    for name in (*names, "model_0000001.pth"):
        write_json(tmp_path / "mine" / name, {"my": name})
    for steps in (1, 2):
        finetune("SOLVER.MAX_ITER", steps, output=tmp_path / "mine")
    kept = {file.name: read_json(file) for file in tmp_path.glob("mine/**/*.kept*")}
    assert kept == {name.replace(".", ".kept."): {"my": name} for name in names}
    assert read_json(tmp_path / "mine/earlier_model_0000001.pth") == {"my": "model_0000001.pth"}


def test_a_rerun_keeps_an_edited_score_and_needs_no_notes(finetune, tmp_path, monkeypatch):
    finetune(output=tmp_path / "mine")
    write_json(tmp_path / "mine/finetune_val/score.json", "edited")
    monkeypatch.setattr("densecap_d2.io.overwriting.recall", lambda _: None)
    finetune(output=tmp_path / "mine")
    kept = {file.name: file.read_text() for file in tmp_path.glob("mine/**/*.kept*")}
    assert kept == {"score.kept.json": '"edited"'}


def test_the_hints_reach_the_reader_and_the_output_may_lie_in_the_data(finetune, tmp_path):
    rows = [f"{i}.jpg,10,10,40,40,a cat,a blorp" for i in LABELS]
    (labels := tmp_path / "labels").mkdir()
    (labels / "a.csv").write_text("\n".join(["file_name,x,y,width,height,caption,mine", *rows]))
    hints = "--images", tmp_path / "data/images", "--caption-field", "mine"
    assert finetune(hints=hints, data=labels, output=labels / "model") == [0, 1, 2, 3]
    assert finetune(hints=hints, data=labels, output=labels / "model") == []
    assert list(read_json(labels / "model/verdict.json")["new_words"]) == ["blorp"]


def test_labels_from_the_old_model_are_judged_by_captions(finetune, start, tmp_path, capsys):
    table, output = tmp_path / "labels.csv", tmp_path / "mine"
    run("predict", tmp_path / "data/images", "--model", start, "--top-k", 2, "--csv", table)
    finetune("SOLVER.MAX_ITER", 1, data=table, output=output)
    printed = " ".join(capsys.readouterr().out.split())
    assert "only their captions count, since 4 of the 4 held-out boxes" in printed


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [("dog", "a blorp", "Better"), ("a dog", "a dog", "No clear"), ("a blorp", "cat", "Worse")],
)
@pytest.mark.parametrize("repeats", [1, 6], ids=["short", "over ten words"])
def test_the_old_models_own_boxes_do_not_decide_the_verdict(
    old, new, outcome, repeats, quick_meteor
):
    own, near = [10, 10, 50, 50], [18, 18, 58, 58]
    old, new, phrase = (" ".join([text] * repeats) for text in (old, new, "a blorp"))
    label = {"bbox": own, "bbox_mode": BoxMode.XYXY_ABS, "caption": phrase}
    empty = label | {"bbox": [5, 5, 5, 5]}
    image = {"width": 100, "height": 80, "annotations": [label, empty]}

    def says(box, caption):
        found, given = (Predicted(np.array([b], float), np.ones(1), [caption]) for b in (box, own))
        return [Predictions(found, found, given)] * 20

    images = [image | {"image_id": i} for i in range(20)]
    assert in_words(judge(images, says(own, old), says(near, new), set())).startswith(outcome)


@pytest.mark.parametrize("with_splits", [False, True])
def test_copies_of_a_photo_fall_in_one_split_and_are_held_out_once(with_splits, tmp_path):
    names = []
    for seed in range(20):
        photo = Image.open(write_picture(tmp_path / "photo.png", (400, 320), seed))
        for name, size in {"a.png": 400, "b.png": 400, "c.jpg": 400, "d.webp": 200}.items():
            names.append(f"{seed}_{name}")
            photo.resize((size, size * 4 // 5)).save(tmp_path / names[-1], quality=60)
    rows = [f"{name},10,10,40,40,a blorp" for name in names]
    (tmp_path / "a.csv").write_text("\n".join(["file_name,x,y,width,height,caption", *rows]))
    if with_splits:
        write_json(tmp_path / "splits.json", {"train": names[1::2], "val": names[::2]})
    index = open_data(tmp_path / "a.csv", None, None)
    if not with_splits:
        assert len({(image.id.split("_")[0], image.split) for image in index.images}) == 20
    train, val, test = (
        [image["image_id"].split("_")[0] for image in part]
        for part in split_pictures(tiny_config(PLAIN), index)
    )
    assert len(train) == 18 * 4 and len(val + test) == 2  # As their hashes place them.
    assert len({*train, *val, *test}) == 20


def test_a_spreadsheets_error_is_no_caption(tmp_path):
    errors, captions = ["#NAME?", "#¡VALOR!", "#N/A", "Err:509"], ["#1 fan!", "#9", "a name?"]
    rows = [f"1.jpg,{i},10,40,40,{text}" for i, text in enumerate(errors + captions * 2)]
    write_picture(tmp_path / "1.jpg")
    (tmp_path / "a.csv").write_text("\n".join(["file_name,x,y,width,height,caption", *rows]))
    index = open_data(tmp_path, None, None)
    assert list(index.phrases()) == captions * 2 and "a spreadsheet's error" in index.summary()


def test_it_does_not_write_over_the_model_that_it_starts_from(start, tmp_path):
    (tmp_path / "model_best.pth").write_bytes(start.read_bytes())
    assert "another folder" in refusal("finetune", "x", "--output", tmp_path, "--model", tmp_path)
    (link := tmp_path / "link.pth").symlink_to(tmp_path / "model_best.pth")
    assert "another folder" in refusal("finetune", "x", "--output", tmp_path, "--model", link)
    assert "is a file" in refusal("finetune", "x", "--output", start, "--model", start)


def test_one_picture_is_too_few(finetune, tmp_path):
    write_dataset(tmp_path / "data", {1: LABELS[1]})
    with pytest.raises(SystemExit, match="too few labelled pictures"):
        finetune()
    assert not (tmp_path / "my model é").exists()


@pytest.mark.parametrize(
    ("splits", "sizes"),
    [({"train": [1, 2, 3, 4, 5]}, [3, 1, 1]), ({"train": [1, 2, 3], "test": [4, 5]}, [3, 0, 2])],
)
def test_pictures_are_held_out_and_none_is_learned_from_too(tmp_path, splits, sizes):
    write_json(write_dataset(tmp_path, LABELS) / "splits.json", splits)
    pictures = split_pictures(tiny_config(PLAIN), open_data(tmp_path, None, None))
    assert list(map(len, pictures)) == sizes
    assert sorted(image["image_id"] for part in pictures for image in part) == list(LABELS)


def test_data_with_only_train_keeps_its_held_out_pictures_as_it_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("densecap_d2.finetuning.pictures.MAX_HELD_OUT", 3)
    before = [set(), set(), set()]
    for count in (2, 3, 5, 12, 60):
        write_dataset(tmp_path, dict.fromkeys(range(count), LABELS[1]))
        pictures = split_pictures(tiny_config(PLAIN), open_data(tmp_path, None, None))
        after = [{image["image_id"] for image in part} for part in pictures]
        assert all(map(set.issubset, before, after))
        before = after
    assert list(map(len, after)) == [54, 3, 3]


def test_pictures_without_labels_do_not_count_as_held_out(tmp_path):
    write_dataset(tmp_path, LABELS | {6: [], 7: []})
    write_json(tmp_path / "splits.json", {"train": [1, 2, 3, 4], "val": [6], "test": [5, 7]})
    pictures = split_pictures(tiny_config(PLAIN), open_data(tmp_path, None, None))
    assert list(map(len, pictures)) == [4, 0, 1]


def test_long_phrases_are_named_as_the_cause_and_can_be_let_in(finetune, tmp_path):
    write_dataset(tmp_path / "data", {i: [(9, 9, 44, 44, "big " * 31)] for i in (1, 2)}, split=None)
    with pytest.raises(SystemExit, match=r"at most 30 words, or raise INPUT\.DENSECAP"):
        finetune()
    assert finetune("INPUT.DENSECAP.MAX_WORDS", 31, "SOLVER.MAX_ITER", 1) == [0]
    assert DenseCaptioner.load(tmp_path / "my model é").cfg.MODEL.DENSECAP.MAX_TOKENS == 32


def test_rehearsal_keeps_what_the_labels_do_not_overrule(tmp_path):
    said = {"a dog": [1, 1, 30, 30], "the dog": [60, 0, 90, 20], "the grass": [0, 40, 100, 80]}
    decoder = SimpleNamespace(subject_of=lambda caption: caption.split()[-1])
    captioner = SimpleNamespace(
        model=SimpleNamespace(decoder=decoder),
        describe=lambda *_, **__: SimpleNamespace(
            boxes=np.array([*said.values()]), captions=[*said]
        ),
    )
    label = {"bbox": [0, 0, 30, 30], "bbox_mode": BoxMode.XYXY_ABS, "caption": "a blorp"}
    image = {"file_name": write_picture(tmp_path / "1.png"), "width": 100, "height": 80}
    (again,) = rehearsed(captioner, [image | {"annotations": [label]}])
    grass = label | {"bbox": said["the grass"], "caption": "the grass"}
    assert again["annotations"] == [label, grass]

    # From a table of the model's own boxes, the grass was deleted. In the last, so were all.
    corrected = image | {"annotations": [label | {"bbox": said["a dog"]}]}
    table = [corrected, corrected, image | {"annotations": [label]}]
    assert rehearsed(captioner, table) == table
    assert rehearsed(captioner, table[1:]) == [corrected, again]


@pytest.mark.parametrize("boxes_given", [False, True])
def test_rows_deleted_from_another_models_table_stay_deleted(boxes_given, finetune, tmp_path):
    other, table = tmp_path / "other.pth", tmp_path / "labels.csv"
    save_model(other, tiny_model(PLAIN, seed=3).state_dict(), tiny_config(PLAIN))
    which = (
        ("--boxes", tmp_path / "data/region_descriptions.json") if boxes_given else ("--top-k", 1)
    )
    run("predict", tmp_path / "data/images", "--model", other, *which, "--csv", table)
    finetune("SOLVER.MAX_ITER", 1, data=table)
    most = max(len(image["annotations"]) for image in DatasetCatalog.get(TRAIN))
    assert (most > 1) == boxes_given


def test_the_schedule_grows_with_the_data_and_picks_no_earlier_model():
    small, large = tiny_config(), tiny_config()
    set_schedule(small, pictures=16)
    set_schedule(large, pictures=1600)
    assert (small.SOLVER.MAX_ITER, small.TEST.EVAL_PERIOD) == (120, 0)
    assert (large.SOLVER.MAX_ITER, large.TEST.EVAL_PERIOD) == (960, 0)


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [("a dog on the grass", (False, 1)), ("The dog is brown and has a red collar.", (True, 4))],
)
def test_sentences_are_learned_and_decoded_as_such(phrase, expected):
    cfg = tiny_config()
    suit_phrases(cfg, [phrase])
    assert expected == (cfg.MODEL.DENSECAP.NAMING.SENTENCES, cfg.MODEL.DENSECAP.BEAM_SIZE)


@pytest.mark.parametrize(
    ("pictures", "interval", "start"),
    [
        (20, [1, 9], "Better"),
        (20, [-9, -1], "Worse"),
        (20, [-1, 9], "No clear change"),
        (19, [1, 9], "Too few to tell"),
    ],
)
def test_the_verdict_follows_the_interval(pictures, interval, start):
    figures = {"mAP_before": 10, "mAP_after": 14, "difference": 4, "new_words": {}}
    figures |= {"regions": 40, "regions_from_old_model": 0, "boxes_given": False}
    text = in_words(figures | {"pictures": pictures, "difference_interval": interval})
    assert text.startswith(start) and "from 10.0 to 14.0" in text


@pytest.mark.parametrize(("optimizer", "rate"), [("SGD", 1e-3), ("AdamW", 3e-4)])
def test_the_rate_suits_the_optimiser_that_the_user_chose(start, tmp_path, optimizer, rate):
    cfg = starting_config(ModelFile.read(start), tmp_path, ["SOLVER.OPTIMIZER", optimizer])
    assert rate == cfg.SOLVER.BASE_LR


def test_cocgs_restraints_do_not_hold_back_what_a_users_labels_teach(tmp_path):
    shipped = ModelFile.read(local_path("cocg"))
    decoder = starting_config(shipped, tmp_path).MODEL.DENSECAP.DECODER
    thresholds = "COLOUR_THRESH", "LEAST_HUE", "VERB_THRESH"
    lists = "HAND_HELD", "HUMAN_PARTS", "NEEDS", "PRESUMING", "ROLES", "SUPPORTS", "WITHOUT_COLOUR"
    for key in (*thresholds, *lists):
        assert shipped.config().MODEL.DENSECAP.DECODER[key] and not decoder[key]
