import os
import shutil
import sys
import tempfile

import pytest
from helpers import read_json, run, train

from densecap_d2.data.scenes import write_scenes


def test_the_main_commands_under_a_space_and_a_letter_beyond_ascii(
    tmp_path, monkeypatch, quick_meteor
):
    """The real scorer meets such a path in its own tests."""
    (home := tmp_path / "Zoë's photos [1]").mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    write_scenes(data := home / "my dätä", train=4, val=2, test=1)
    run("prepare", data, "--preview", home / "pré view")
    train(data, home / "rün 1", {"SOLVER.MAX_ITER": 1})
    run("export", home / "rün 1", "--output", model := home / "mödel 1.pth")
    run("predict", data / "images", "--model", model, "--all", "--json", found := home / "ä b.json")
    run("score", data, found, "--json", score := home / "scöre 1.json")
    assert len({row["file_name"] for row in read_json(found)}) == 7
    assert read_json(score)["images"] == 2 and any((home / "pré view").iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="names must be text")
def test_a_model_and_predictions_under_names_that_are_not_utf8(
    few_scenes, model_file, tmp_path, quick_meteor
):
    (home := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    shutil.copy(model_file, home / "model_final.pth")
    (home / "last_checkpoint").write_text("model_deleted.pth")
    found, score = home / "found.json", home / "score.json"
    run("predict", few_scenes / "images", "--model", home, "--top-k", 1, "--json", found)
    run("score", few_scenes, found, "--against", found, "--json", score)
    assert read_json(score)["against"]["file"].endswith("caf%E9/found.json")
