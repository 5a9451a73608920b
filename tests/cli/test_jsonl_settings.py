import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, read_json, refusal, run, write_picture

from densecap_d2.checkpoint import hub, local_path
from densecap_d2.inference.batch.journal.settings import FIRST_FILES
from densecap_d2.io.files import digest, digest_of_file

OUT = Path("out.jsonl")
# The hashes that version 0.2.0 wrote for these arguments.
RELEASED = {
    "": "19410c0b1f5c36e3",
    "--model cocg --top-k 3": "9e36883e9de57c7e",
    "--model general --frame-stride 2 TEST.SHOWN.REGIONS 5": "c0f2ae03df620dbb",
    "--model starter": "e0458af674713479",
    "--model detailed": "f913b5fe4d6a131c",
}


@pytest.fixture
def finished(tmp_path, monkeypatch):
    """Writes the line of a finished picture as 0.2.0 did, and returns the command that goes on."""
    monkeypatch.chdir(tmp_path)
    photo = write_picture(tmp_path / "1.jpg")

    def write(arguments):
        region = {"bbox": [1, 2, 30, 40], "score": 0.5, "caption": "a dog", "caption_score": 0.25}
        line = {"file_name": "1.jpg", "image_id": 1, "regions": [region], "path": str(photo)}
        line |= {"settings": RELEASED[arguments], "format": 1, "picture": digest_of_file(photo)}
        OUT.write_text(json.dumps(line) + "\n")
        return "predict", "1.jpg", "--jsonl", OUT, *arguments.split()

    return write


@pytest.mark.parametrize("arguments", RELEASED)
def test_a_file_of_the_last_release_goes_on(arguments, finished):
    command, before = finished(arguments), OUT.read_text()
    if "general" not in arguments and "starter" not in arguments:  # These two say the same.
        assert "add --mix" in refusal(*command)
        command += ("--mix",)
    run(*command, "--json", "out.json")
    assert [row["caption"] for row in read_json("out.json")] == ["a dog"]
    assert OUT.read_text() == before


def test_a_mixed_file_keeps_its_lines_and_tells_them_from_the_new(finished):
    finished("")
    before = OUT.read_text()
    write_picture(Path("2.jpg").resolve())
    run("predict", "1.jpg", "2.jpg", "--jsonl", OUT, "--model", "starter", "--mix")
    old, new = OUT.read_text().splitlines(keepends=True)
    assert old == before and json.loads(new)["settings"] == RELEASED["--model starter"]


def test_a_copy_of_a_shipped_model_counts_as_that_model(finished):
    command = finished("--model starter")[:-1]
    run(*command, shutil.copy(local_path("starter"), "copy.pth"))
    assert json.loads(OUT.read_text())["settings"] == RELEASED["--model starter"]


def test_a_model_counts_as_its_first_file_only_while_it_says_the_same():
    """If this fails, delete the model's entry here and in FIRST_FILES."""
    pins = read_json(ROOT / "tests/pins.json")
    said = {name: digest([result["captions"] for result in pins[name]]) for name in FIRST_FILES}
    assert said == {
        "general": "cb4baa74ddb6bc61",
        "starter": "11a7154a92c8570c",
    }


def test_another_language_model_is_other_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("1.jpg").write_text("no picture, so that no model is loaded")
    command = "predict", "1.jpg", "--jsonl", OUT, "--model", "detailed"
    assert "be read" in refusal(*command) and "be read" in refusal(*command)
    monkeypatch.setitem(hub.PINNED, "HuggingFaceTB/SmolVLM-500M-Instruct", "0" * 40)
    assert "another model" in refusal(*command)


def test_a_language_model_in_a_folder_is_known_by_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("1.jpg").write_text("no picture, so that no model is loaded")
    Path("mine").mkdir()
    command = "predict", "1.jpg", "--jsonl", OUT, "--model", "detailed"
    for weights, message in [("a", "be read"), ("a", "be read"), ("b", "another model")]:
        Path("mine/model.safetensors").write_text(weights)
        assert message in refusal(*command, "MODEL.DENSECAP.LANGUAGE_MODEL.NAME", "mine")
