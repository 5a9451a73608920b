import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import ROOT, TINY, flat, read_json, refusal, run, write_json, write_picture
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.cli import demo
from densecap_d2.inference import captioner, runner


@pytest.fixture
def predict(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return "predict", "--model", model_file, "--json", "out.json"


@pytest.fixture
def video(tmp_path):
    writer = cv2.VideoWriter(
        str(tmp_path / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 12, (64, 48)
    )
    for i in range(7):
        writer.write(np.full((48, 64, 3), 30 * i, np.uint8))
    writer.release()
    return tmp_path / "clip.avi"


def frames_and_rate(path):
    capture = cv2.VideoCapture(str(path))
    return capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)


def test_equal_names_do_not_collide_and_drawings_are_no_inputs(predict, tmp_path):
    for name in ("in/a/1.jpg", "in/b/1.jpg", "in/b/1.tif", "in/b/1.tif.jpg"):
        write_picture(tmp_path / name)
    for _ in range(2):
        run(*predict, "in", "--output", "in/drawn", "--top-k", 1)
    assert len(list(tmp_path.glob("in/drawn/*/*"))) == len(read_json("out.json")) == 4


def test_inputs_are_never_overwritten(predict, tmp_path):
    before = write_picture(tmp_path / "in/1.jpg").read_bytes()
    for flags in (["--output", "in"], ["--html", "in/../in/1.jpg"]):
        assert "would be overwritten" in refusal(*predict, "in", *flags)
    assert (tmp_path / "in/1.jpg").read_bytes() == before
    write_picture(tmp_path / "in/best/1.jpg")
    assert "would be overwritten" in refusal(*predict, "in", "--output", "in/best")


def test_no_other_file_is_lost_to_a_slip(predict, model_file, tmp_path):
    first, second = (write_picture(tmp_path / f"{i}.jpg") for i in range(2))
    (tmp_path / "run").mkdir()
    best = shutil.copy(model_file, tmp_path / "run/model_best.pth")
    for command in (["predict"], ["search", "a dog"]):
        assert "is an input" in refusal(*command, first, "--model", "run", "--json", best)
        assert "name of a picture" in refusal(*command, "--json", first, second)
        assert "two outputs" in refusal(*command, first, "--json", "out", "--html", "out")


def test_a_run_that_fails_at_once_leaves_earlier_results(predict, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise DenseCapError("Cannot load the backbone.")

    monkeypatch.setattr(captioner, "predict", offline)
    write_json(tmp_path / "out.json", ["earlier"])
    assert "backbone" in refusal(*predict, write_picture(tmp_path / "1.jpg"))
    assert read_json("out.json") == ["earlier"]


def test_an_unreadable_file_is_named_and_the_rest_are_done(predict, tmp_path, capsys):
    write_picture(tmp_path / "in/2.jpg")
    (tmp_path / "in/1.jpg").write_text("no picture")
    (tmp_path / "in/3.mp4").write_text("no video")
    assert "3 of the inputs" in refusal(*predict, "in", "absent.png", "--top-k", 2)
    messages = capsys.readouterr().err
    assert all(name in messages for name in ("1.jpg", "3.mp4", "absent.png"))
    assert [row["image_id"] for row in read_json("out.json")] == [2, 2]


def test_an_interrupt_keeps_what_is_finished(predict, tmp_path, monkeypatch):
    files, original = [write_picture(tmp_path / f"{i}.jpg") for i in range(4)], captioner.predict

    def interrupted(model, samples, *options):
        if samples[0].picture.file_name == str(files[2]):
            raise KeyboardInterrupt
        return original(model, samples, *options)

    command = *predict, *files, "--batch-size", 1, "--top-k", 1, "--html", "page.html"
    run(*command)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(captioner, "predict", interrupted)
        run(*command)
    assert [row["image_id"] for row in read_json("out.partial.json")] == [0, 1]
    assert Path("page.partial.html").read_text().count('class="image"') == 2
    assert len(read_json("out.json")) == Path("page.html").read_text().count('class="image"') == 4
    run(*command)
    assert not list(tmp_path.glob("*.partial.*"))


def terminate_at(stem, monkeypatch):
    def stopping(model, samples, *options, original=runner.predict):
        if Path(samples[0].picture.file_name).stem == stem:
            signal.raise_signal(signal.SIGTERM)
        return original(model, samples, *options)

    monkeypatch.setattr(captioner, "predict", stopping)


def test_partial_reports_give_way_only_to_more_of_the_same_work(predict, monkeypatch):
    for name in ("a/0.jpg", "a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg"):
        write_picture(Path(name))

    def partial_after(folder, stem):
        terminate_at(stem, monkeypatch)
        with pytest.raises(SystemExit, match="143"):
            run(*predict, folder, "--batch-size", 1, "--top-k", 1)
        return [row["image_id"] for row in read_json("out.partial.json")]

    assert [partial_after("a", stem) for stem in "121"] == [[0], [0, 1], [0, 1]]
    run(*predict, "b", "--top-k", 1)
    assert len(read_json("out.partial.json")) == 2 and not list(Path().glob("*kept*"))
    assert partial_after("b", "4") == [3] and len(read_json("out.partial.kept.json")) == 2


@pytest.mark.parametrize("command", [["predict"], ["search", "a dog"]])
def test_unreadable_inputs_cost_no_earlier_result(command, predict):
    one, two = (write_picture(Path(f"in/{i}.jpg"), seed=i) for i in (1, 2))
    command = *command, "in", *predict[1:], "--html", "out.html", "--score-thresh", -99
    run(*command)
    whole = {file.suffix: file.read_bytes() for file in Path().glob("out.*")}
    one.write_text("no picture")
    for overlap in (0.1, 0.9):  # The second run lacks no picture that the first had.
        assert "The rest are done" in refusal(*command, "--nms-thresh", overlap)
    assert [file.read_bytes() == whole[file.suffix] for file in Path().glob("*kept*")] == [True] * 2
    assert {row["image_id"] for row in read_json("out.json")} == {2}

    before = {file: file.read_bytes() for file in Path().glob("out.*")}
    two.write_text("no picture")
    assert "there are no others" in refusal(*command)
    assert {file: file.read_bytes() for file in Path().glob("out.*")} == before


def test_a_search_leaves_only_its_own_hits_and_the_users_files(predict):
    for seed, name in enumerate(("in/a/1.jpg", "in/b/2.jpg", "in/b/3.jpg", "in/4.jpg")):
        write_picture(Path(name), seed=seed)

    def drawn_after(*arguments, folder="hits"):
        run("search", "a dog", *predict[1:], "--output", folder, "--score-thresh", -99, *arguments)
        return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("[!.]*"))

    assert len(drawn_after("in", "--per-picture", 1, folder="first")) == 6
    Path("first").rename("hits")
    for name in ("hits/b/2.jpg", "hits/mine.jpg"):
        write_picture(Path(name), seed=9)
    assert drawn_after("hits/b/3.jpg") == ["3.jpg", "b", "b/2.jpg", "b/3.jpg", "mine.jpg"]
    assert drawn_after("in", "--score-thresh", 99) == ["b", "b/2.jpg", "mine.jpg"]


def test_given_boxes(predict, tmp_path):
    for name in ("in/a/1.jpg", "in/b/1.jpg", "in/b/2.jpg", "in/b/3.jpg"):
        write_picture(tmp_path / name)
    rows = [
        {"file_name": "in/b/1.jpg", "bbox": [50, 5, 20.5, 30]},
        {"file_name": "in/b/1.jpg", "bbox": [1, 2, 3, 4]},
        {"file_name": "2.jpg", "bbox": [90, 70, 50, 50]},
    ]
    run(*predict, "in", "--boxes", write_json(tmp_path / "boxes.json", rows))
    assert [row["bbox"] for row in read_json("out.json")] == [row["bbox"] for row in rows]
    write_json(tmp_path / "boxes.json", [rows[0] | {"file_name": "1.jpg"}])
    assert "2 inputs have that name" in refusal(*predict, "in", "--boxes", "boxes.json")


def test_video(predict, video):
    run(*predict, video, "--frame-stride", 3, "--top-k", 1, "--output", "drawn")
    assert [row["frame"] for row in read_json("out.json")] == [0, 3, 6]
    assert frames_and_rate("drawn/clip.avi.mp4") == (3, 4)


def test_a_cut_video_keeps_what_was_read_and_fails(predict, video, capsys):
    data = video.read_bytes()
    fifth = [i for i in range(len(data)) if data.startswith(b"00dc", i)][5]  # One is the header's.
    video.write_bytes(data[:fifth])
    assert "1 of the inputs" in refusal(*predict, video, "--top-k", 1, "--output", "drawn")
    assert "4 of its 7 frames" in capsys.readouterr().err
    assert [row["frame"] for row in read_json("out.json")] == [0, 1, 2, 3]
    assert frames_and_rate("drawn/clip.avi.mp4") == (4, 12)


def test_an_interrupt_leaves_no_half_of_a_video(predict, video, monkeypatch):
    original = captioner.predict

    def interrupted(model, samples, *options):
        if samples[0].picture.frame > 0:
            assert not Path("drawn/clip.avi.mp4").exists()  # Nor would a kill.
            raise KeyboardInterrupt
        return original(model, samples, *options)

    monkeypatch.setattr(captioner, "predict", interrupted)
    with pytest.raises(SystemExit, match="130"):
        run(*predict, video, "--batch-size", 2, "--top-k", 1, "--output", "drawn")
    assert list(Path("drawn").glob("*clip*")) == [] and len(read_json("out.partial.json")) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="no /dev/full")
@pytest.mark.parametrize("flag", ["--output", "--json", "--jsonl", "--csv", "--html"])
def test_an_output_that_cannot_be_written_fails(flag, predict, video):
    Path("drawn").mkdir()
    full = Path("drawn/clip.avi.mp4" if flag == "--output" else "full")
    full.symlink_to("/dev/full")
    message = refusal(*predict, video, "--frame-stride", 7, flag, full.parts[0])
    assert message.startswith(f"error: {full}: No space left on device")


def test_a_drawing_that_cannot_be_written_cuts_no_other_output_short(predict):
    for name in ("in/a/1.jpg", "in/b/2.jpg", "in/c/3.jpg"):
        write_picture(Path(name))
    write_json(Path("drawn/b"), "a file where a folder should go")
    write_json(Path("out.json"), "earlier")
    assert "drawn/b/2.jpg" in refusal(*predict, "in", "--output", "drawn")
    assert read_json("out.json") == "earlier"


def test_files_are_finished_when_nobody_reads_on(predict, tmp_path, monkeypatch):
    files = [write_picture(tmp_path / f"{i}.jpg") for i in range(3)]
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w", buffering=1) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        run(*predict, *files, "--top-k", 1)
    assert len(read_json("out.json")) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="names must be Unicode")
def test_odd_places_and_names(model_file, video, tmp_path, monkeypatch, capsys):
    (home := tmp_path / os.fsdecode("my Fotos é ".encode() + b"\xff")).mkdir()
    monkeypatch.chdir(home)
    shutil.copy(model_file, "mödel 1.pth")
    for name in (os.fsdecode(b"caf\xe9.jpg"), "\x1b[2J.jpg", "._skipped.jpg"):
        write_picture(Path("in", name))
    shutil.copy(video, os.fsdecode(b"in/cl\xefp.avi"))
    common = "in", "in/._skipped.jpg", "--model", "mödel 1.pth", "--top-k", 1
    files = "--json", "a b.json", "--html", "a b.html"
    more = "--csv", "a b.csv", "--jsonl", "a b.jsonl", "--output", "drawn é", "--frame-stride", 7
    run("predict", *common, *files, *more)

    names = ["in/\x1b[2J.jpg", "in/caf%E9.jpg", "in/cl%EFp.avi"]
    assert [row["file_name"] for row in read_json("a b.json")] == names
    lines = Path("a b.jsonl").read_text().splitlines()
    assert [json.loads(line)["file_name"] for line in lines] == names
    table = csv.DictReader(Path("a b.csv").read_text("utf-8-sig").splitlines())
    assert [(row["file_name"], row["frame"]) for row in table] == [
        *zip(names, ["", "", "0"], strict=True)
    ]
    assert "in/caf%E9.jpg" in Path("a b.html").read_text("utf-8")
    assert len(list(Path("drawn é").glob("[!.]*"))) == 3

    run("search", "a dog", *common[:-1], 500, *files)
    assert {row["file_name"] for row in read_json("a b.json")} == set(names)
    printed = "".join(capsys.readouterr())
    assert "\x1b" not in printed and r"in/\x1b[2J.jpg" in printed
    assert "metadata" in refusal("predict", "in/._skipped.jpg")


def test_a_folder_that_cannot_be_listed_fails_the_run(predict, tmp_path, monkeypatch, capsys):
    for name in ("in/1.jpg", "in/private/2.jpg"):
        write_picture(tmp_path / name)
    scandir = os.scandir

    def denying(folder):
        if Path(folder).name == "private":
            raise PermissionError(13, "Permission denied", str(folder))
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", denying)
    assert "1 of the inputs" in refusal(*predict, "in")
    assert "in/private: Permission denied" in capsys.readouterr().err


def test_the_demo_takes_the_stock_flags(model_file, video, tmp_path, monkeypatch, capsys):
    def run_demo(*flags):
        opts = flat(TINY | {"MODEL.WEIGHTS": model_file})
        command = [
            "demo",
            "--config-file",
            ROOT / "configs/cocg_scenes.yaml",
            *flags,
            "--opts",
            *opts,
        ]
        monkeypatch.setattr(sys, "argv", list(map(str, command)))
        demo.main()

    photo = write_picture(tmp_path / "photo.jpg")
    run_demo("--input", photo, "--output", tmp_path / "one.png", "--confidence-threshold", 1)
    assert (
        Image.open(tmp_path / "one.png").format == "PNG" and "no regions" in capsys.readouterr().out
    )
    run_demo("--input", photo, "--output", tmp_path / "all.png", "--confidence-threshold", 0)
    assert "no regions" not in capsys.readouterr().out
    run_demo("--video-input", video, "--output", tmp_path / "drawn.mp4")
    assert frames_and_rate(tmp_path / "drawn.mp4") == (7, 12)

    capture = cv2.VideoCapture
    monkeypatch.setattr(
        cv2, "VideoCapture", lambda source: capture(str(video) if source == 0 else source)
    )
    run_demo("--webcam", "--output", tmp_path / "camera")
    assert frames_and_rate(tmp_path / "camera/camera.mp4") == (7, 12)


def test_the_demo_runs_a_shipped_model_with_its_own_config(monkeypatch):
    def show(_, cfg, *more):
        sys.exit(f"{cfg.MODEL.DENSECAP.DECODER.NAME} {cfg.MODEL.DENSECAP.BEAM_SIZE}")

    monkeypatch.setattr(captioner.DenseCaptioner, "__init__", show)
    opts = ["MODEL.DENSECAP.BEAM_SIZE", "2", "MODEL.WEIGHTS", "detailed"]
    monkeypatch.setattr(sys, "argv", ["demo", "--input", "photo.jpg", "--opts", *opts])
    with pytest.raises(SystemExit, match="LanguageModelDecoder 2"):
        demo.main()


def test_standard_output_has_only_results_and_nothing_else_is_printed(tmp_path):
    """With the default model, in a process of its own."""
    command = [sys.executable, "-m", "densecap_d2", "predict", write_picture(tmp_path / "1.jpg")]
    command += ["--top-k", "2", "--json", "-", "--output", tmp_path / "drawn"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    if result.stderr:  # The first run may download.
        result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(json.loads(result.stdout)) == 2 and result.stderr == ""
