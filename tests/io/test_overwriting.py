import shutil
from pathlib import Path

import pytest
from helpers import run, write_picture

from densecap_d2.io.cache import user_folder
from densecap_d2.io.files import write_json
from densecap_d2.io.overwriting import publish, superseding


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kept():
    return {str(file): file.read_bytes() for file in Path().rglob("*.kept*")}


def test_predict_replaces_only_its_own_untouched_outputs(model_file, capsys):
    write_picture(Path("photos/1.jpg"))
    holiday = write_picture(Path("drawn/1.jpg"), seed=5).read_bytes()
    outputs = "--csv", "a.csv", "--json", "a.json", "--html", "a.html", "--output", "drawn"
    for top_k in (1, 2):
        run("predict", "photos", "--model", model_file, "--top-k", top_k, *outputs)
    expected = {"drawn/1.kept.jpg": holiday}
    assert kept() == expected

    for name in ("a.kept.csv", "a.kept-2.csv"):
        expected[name] = Path("a.csv").read_bytes() + name.encode()
        Path("a.csv").write_bytes(expected[name])
        run("predict", "photos", "--model", model_file, "--top-k", 1, *outputs)
        assert kept() == expected and f"It is kept as {name}" in capsys.readouterr().err


def test_export_keeps_any_model_but_its_own_export_of_the_same(model_file):
    other = Path(shutil.copy(model_file, "other.pth")).read_bytes()
    for flags in ([], ["--half"]):
        run("export", model_file, "--output", "other.pth", *flags)
    assert kept() == {"other.kept.pth": other}
    first = Path("other.pth").read_bytes()
    run("export", "other.kept.pth", "--output", "other.pth")
    assert kept() == {"other.kept.pth": other, "other.kept-2.pth": first}


def test_without_its_notes_it_keeps_only_what_would_be_lost():
    (folder := user_folder()).write_text("in the way")
    for value in (1, 1, 2):
        write_json(Path("a.json"), value, publish)
    assert kept() == {"a.kept.json": b"1\n"}

    folder.unlink()
    write_json(folder / "notes-2.sqlite", "damaged" * 999)
    for value in (3, 4, 5):
        write_json(Path("a.json"), value, publish)
    assert kept() == {"a.kept.json": b"1\n", "a.kept-2.json": b"2\n"}


def test_a_superseded_file_of_the_users_outlives_failed_and_good_runs():
    (file := Path("score.json")).write_text("first")
    with pytest.raises(KeyboardInterrupt), superseding(file):
        raise KeyboardInterrupt
    file.write_text("second")
    for value in (1, 2):
        with superseding(file):
            write_json(file, value)
    assert sorted(kept().values()) == [b"first", b"second"]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_an_output_is_still_known_in_a_moved_or_copied_folder(relocate):
    write_json(Path("old/a.json"), 1, publish)
    relocate("old", "new")
    write_json(Path("new/a.json"), 2, publish)
    assert not kept()


def test_a_good_run_clears_what_a_failed_one_left():
    write_json(file := Path("score.json"), 1, publish)
    with pytest.raises(KeyboardInterrupt), superseding(file):
        raise KeyboardInterrupt
    for value in (2, 3):
        with superseding(file), superseding(file):
            write_json(file, value)
        assert list(Path().iterdir()) == [file]


def test_drawings_among_a_users_files_are_no_inputs_of_the_next_run(model_file):
    write_picture(Path("1.jpg"))
    write_json(Path("out/notes.json"), "mine")
    for _ in range(2):
        run("predict", ".", "--model", model_file, "--output", "out")
    assert sorted(map(str, Path().rglob("*.jpg"))) == ["1.jpg", "out/1.jpg"]
