import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from helpers import read_json, refusal, run, write_picture

from densecap_d2.inference import captioner
from densecap_d2.io.identity import identity_of
from densecap_d2.io.video import read_video
from densecap_d2.io.video_writer import write_video

OUT = Path("out.jsonl")


@pytest.fixture
def predict(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i in range(6):
        write_picture(Path(f"in/{i}.jpg"), seed=i)
    options = "--model", model_file, "--device", "cpu", "--top-k", 2, "--batch-size", 1
    return "predict", "in", *options, "--jsonl", OUT


@pytest.fixture
def described(monkeypatch):
    """The stem and frame of each picture that reaches the model."""
    seen, original = [], captioner.predict

    def spy(model, samples, *options):
        seen.extend((Path(s.picture.file_name).stem, s.picture.frame) for s in samples)
        return original(model, samples, *options)

    monkeypatch.setattr(captioner, "predict", spy)
    return seen


def lines(path=OUT):
    return [json.loads(line) for line in path.read_text().splitlines()]


def add_video():
    with write_video(Path("in/3.mp4"), 10) as write:
        for i in range(3):
            write(np.full((48, 64, 3), 80 * i, np.uint8))


def test_lines_hold_what_the_json_file_does_also_when_resuming(predict):
    for _ in range(2):
        run(*predict, "--json", "out.json")
        flat = [
            {"file_name": line["file_name"], "image_id": line["image_id"], **region}
            for line in lines()
            for region in line["regions"]
        ]
        assert flat == read_json("out.json") and len(lines()) == 6


@pytest.mark.parametrize("flag", ["--json", "--csv", "--html"])
def test_reports_are_built_from_the_lines_in_the_order_of_the_inputs(flag, predict, described):
    add_video()
    run(*predict, flag, "whole")
    written = OUT.read_text().splitlines(keepends=True)
    for kept in ([8, 1, 4, 6], range(9)):  # Lines 4 to 6 are the video's.
        OUT.write_text("".join(written[i] for i in kept))
        described.clear()
        run(*predict, flag, "again")
        assert len(described) == 9 - len(kept) and len(lines()) == 9
        assert Path("again").read_text() == Path("whole").read_text()
    run("predict", "in/2.jpg", *predict[2:], flag, "one")
    assert "2.jpg" in Path("one").read_text() and "1.jpg" not in Path("one").read_text()


def test_a_video_is_drawn_from_its_lines_without_the_model(predict, monkeypatch):
    add_video()
    command = "predict", "in/3.mp4", *predict[2:]
    run(*command)
    monkeypatch.delattr(captioner.DenseCaptioner, "load")
    run(*command, "--output", "drawn")
    assert len(list(read_video(Path("drawn/3.mp4"), 1))) == 3


def test_a_photo_that_is_replaced_meanwhile_does_not_keep_the_old_captions(
    predict, described, monkeypatch
):
    def replacing(model, samples, *options, original=captioner.predict):
        if not described:  # The next picture is being read ahead.
            for i in (0, 1):
                write_picture(Path("new.jpg"), seed=10 + i).replace(f"in/{i}.jpg")
        return original(model, samples, *options)

    monkeypatch.setattr(captioner, "predict", replacing)
    first = identity_of("in/0.jpg")
    assert "1 of the inputs" in refusal(*predict, "--csv", "a.csv")
    assert lines()[0]["picture"] == first and first in Path("a.csv").read_text()
    assert "changed while it was read" in lines()[1]["error"]
    run(*predict)
    run(*predict[:-1], "fresh.jsonl")
    assert sorted(lines(), key=lambda line: line["image_id"]) == lines(Path("fresh.jsonl"))


def test_after_a_kill_nothing_is_lost_or_repeated(predict, described):
    def die_at_the_fifth(original=captioner.predict):
        torch.set_num_threads(1)  # The parent's threads do not survive a fork.
        captioner.predict = lambda *arguments: (
            os.kill(os.getpid(), signal.SIGKILL) if len(described) == 4 else original(*arguments)
        )
        run(*predict, "--output", "in/drawn")

    process = multiprocessing.get_context("fork").Process(target=die_at_the_fifth, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == -signal.SIGKILL
    assert len(lines()) == 4
    Path("in/drawn/1.jpg").unlink()
    run(*predict, "--output", "in/drawn")
    assert [stem for stem, _ in described] == ["4", "5"]
    assert [line["image_id"] for line in lines()] == list(range(6))
    assert len(list(Path("in/drawn").glob("*.jpg"))) == 6
    assert sorted(Path().iterdir()) == [Path("in"), OUT]


def test_a_file_cut_at_any_byte_is_finished_to_the_same_bytes(predict, described):
    add_video()
    Path("in/2.jpg").write_text("no picture")
    refusal(*predict)
    whole, everything = OUT.read_bytes(), described.copy()
    ends = [i for i, byte in enumerate(whole) if byte == ord("\n")]
    for length in (
        0,
        5,
        ends[1],
        ends[4] + 1,
        *np.random.default_rng(0).integers(len(whole), size=4),
    ):
        OUT.write_bytes(whole[:length])
        described.clear()
        assert "1 of the inputs" in refusal(*predict)
        done = sum(b'"regions"' in line for line in whole.split(b"\n") if line in whole[:length])
        assert OUT.read_bytes() == whole and described == everything[done:]


def test_a_bad_picture_is_recorded_in_its_place_until_it_is_mended(predict, described):
    Path("in/2.jpg").write_text("no picture")
    for _ in range(2):
        assert "1 of the inputs" in refusal(*predict, "--batch-size", 4)
        assert ["error" in line for line in lines()] == [i == 2 for i in range(6)]
    assert "cannot be read as a picture" in lines()[2]["error"]
    write_picture(Path("in/2.jpg"))
    run(*predict)
    assert [line["image_id"] for line in lines() if line["regions"]] == [0, 1, 3, 4, 5, 2]
    assert len(described) == 6


def test_pictures_and_the_model_are_known_by_whatever_path(predict, described, model_file):
    run(*predict)
    write_picture(Path("in/new.jpg"))
    run("predict", Path("in").absolute(), *predict[2:], "--model", shutil.copy(model_file, "m.pth"))
    assert len(lines()) == len(described) == 7


def test_lines_follow_their_pictures_when_those_are_renumbered(predict, described):
    run(*predict, "--output", "drawn")
    before, drawings = lines(), [Path(f"drawn/{i}.jpg").read_bytes() for i in range(6)]
    for i in range(5):
        Path(f"in/{i + 1}.jpg").replace(f"in/{i}.jpg")
    run(*predict)
    assert len(described) == 6 and lines(Path("out.kept.jsonl")) == before[:1]
    assert [(line["path"], line["image_id"], line["regions"]) for line in lines()] == [
        (before[i]["path"], i, before[i + 1]["regions"]) for i in range(5)
    ]
    run(*predict, "--output", "drawn")
    assert [Path(f"drawn/{i}.jpg").read_bytes() for i in range(5)] == drawings[1:]


def test_a_renamed_folder_gets_no_second_lines_and_an_edit_gets_a_new_one(predict, described):
    add_video()
    shutil.copy("in/0.jpg", "in/copy.jpg")
    run(*predict)
    names = [line["file_name"].replace("in/", "moved/") for line in lines()]
    Path("in").rename("moved")
    run("predict", "moved", *predict[2:])
    assert [line["file_name"] for line in lines()] == names and len(described) == len(names)
    write_picture(Path("moved/copy.jpg"), seed=9)
    run("predict", "moved", *predict[2:])
    assert [line["file_name"] for line in lines()] == names
    assert described[len(names) :] == [("copy", None)]


def test_lines_without_an_identity_hold_unless_their_picture_was_touched(predict, described):
    run(*predict)
    ours = lines()
    released = [{key: value for key, value in line.items() if key != "picture"} for line in ours]
    OUT.write_text("\n".join(map(json.dumps, released)))
    time.sleep(0.02)  # File times are coarse.
    write_picture(Path("in/5.jpg"), seed=9)
    run(*predict)
    assert lines()[:5] == ours[:5] and described[6:] == [("5", None)]


def test_other_runs_and_other_files_are_left_alone(predict):
    run(*predict)
    ours = OUT.read_bytes()
    with FileLock(".out.jsonl.lock"):
        assert "Another run is writing" in refusal(*predict)
    for change in (["--top-k", 3], ["--model", "starter"], ["--caption-thresh", 0.1]):
        assert "another model, other options" in refusal(*predict, *change)
    assert OUT.read_bytes() == ours
    others = b"notes", b'{"file_name": "1.jpg"}', b"[1]\n", b"\xff\n"
    for data in (
        *others,
        b"{\n" + ours,
        ours.replace(b"\n", b"\r"),
        ours.replace(b"bbox", b"box", 1),
    ):
        OUT.write_bytes(data)
        assert "line 1, is not a line of" in refusal(*predict)
        assert OUT.read_bytes() == data


def test_standard_output_gets_only_the_lines(predict, capsys):
    run(*predict[:-1], "-")
    assert len([json.loads(line) for line in capsys.readouterr().out.splitlines()]) == 6


def test_two_processes_go_on_from_one_and_write_what_it_would(predict, described):
    add_video()
    for i in range(6, 11):
        write_picture(Path(f"in/{i}.jpg"), seed=i)
    Path("in/7.jpg").write_text("no picture")
    refusal(*predict)
    alone = lines()
    OUT.write_text(json.dumps(alone[0]) + "\n")

    Path("spy.py").write_text(
        "import os\nfrom densecap_d2.inference import captioner\npredict = captioner.predict\n"
        "captioner.predict = lambda *a: os.write(1, os.environb[b'RANK']) and predict(*a)"
    )
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "-m", "densecap_d2", *predict, "--import", "spy"]
    result = subprocess.run(
        [sys.executable, *map(str, command)], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 1 and "1 of the inputs could not be read" in result.stderr
    assert len(result.stdout) == len(described) - 1 and set(result.stdout) == {"0", "1"}

    def rounded(value):
        return json.loads(
            json.dumps(value), parse_float=lambda x: pytest.approx(float(x), abs=0.01)
        )

    assert lines() == rounded(alone)


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_folder_has_one_true_line_for_each_photo(
    relocate, predict, described, tmp_path, monkeypatch
):
    shutil.move("in", "old/in")
    monkeypatch.chdir("old")
    run(*predict)
    before = [line["regions"] for line in lines()]
    relocate(tmp_path / "old", tmp_path / "new")
    monkeypatch.chdir(tmp_path / "new")
    for i in range(1, 6):
        Path(f"in/{i}.jpg").replace(f"in/{i - 1}.jpg")
    described.clear()
    run(*predict)
    assert [(line["file_name"], line["regions"]) for line in lines()] == [
        (f"in/{i}.jpg", regions) for i, regions in enumerate(before[1:])
    ]
    assert (
        not described and [line["regions"] for line in lines(Path("out.kept.jsonl"))] == before[:1]
    )
