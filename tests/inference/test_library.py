import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import refusal, run, tiny_config, tiny_model, write_picture

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.checkpoint import save_model
from densecap_d2.inference.library import files, library
from densecap_d2.inference.library.store import Store
from densecap_d2.io.cache import user_folder


@pytest.fixture(scope="module")
def captioner(model_file):
    return DenseCaptioner.load(model_file)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def photos(folder):
    return [write_picture(folder / f"secret{i}.png", seed=i) for i in range(4)]


@pytest.fixture
def other(tmp_path):
    return write_picture(tmp_path / "elsewhere/other.png", seed=50)


@pytest.fixture
def computed(monkeypatch):
    """Returns the names of the photos that the model has run on since the last call."""
    names, compute = [], library.find_candidates

    def noting(model, sample, options):
        names.append(Path(sample.picture.file_name).name)
        return compute(model, sample, options)

    monkeypatch.setattr(library, "find_candidates", noting)
    return lambda: [names.pop(0) for _ in list(names)]


def hits(captioner, inputs, **options):
    return [hit.to_dicts() for hit in captioner.search(inputs, "the cat", top_k=500, **options)]


def count(captioner):
    with closing(sqlite3.connect(captioner.library.file)) as database:
        return database.execute("SELECT count(*) FROM photos").fetchone()[0]


def test_only_new_and_changed_photos_are_run(captioner, folder, photos, computed):
    captioner.find(photos[0], "a dog")
    assert not list(user_folder().glob("library-*"))
    first = hits(captioner, photos[:2])
    assert len(computed()) == 2 and hits(captioner, photos[:2]) == first
    assert captioner.index(folder) == 4 and computed() == ["secret2.png", "secret3.png"]
    write_picture(photos[0], seed=99)
    shutil.copy(photos[1], folder / "copy.png")
    assert len({hit[0]["file_name"] for hit in hits(captioner, folder)}) == 5
    assert computed() == ["secret0.png"] and count(captioner) == 4
    assert captioner.library.file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("visit", [DenseCaptioner.index, hits])
def test_moved_and_renumbered_photos_keep_their_entries(visit, captioner, folder, photos, computed):
    captioner.index(folder)
    computed()
    for i in reversed(range(4)):
        photos[i].rename(folder / f"secret{i + 1}.png")
    visit(captioner, folder)
    visit(captioner, moved := folder.rename(folder.with_name("moved")))
    assert not computed()
    (moved / "secret1.png").unlink()
    visit(captioner, moved)
    assert count(captioner) == 3


def test_indexed_only_runs_nothing_and_spares_a_moved_photo(captioner, folder, photos, computed):
    captioner.index(photos[:2])
    expected = hits(captioner, photos[0])
    computed()
    photos[1].rename(folder / "moved.png")
    (folder / "film.mp4").write_text("never opened")
    assert hits(captioner, folder, indexed_only=True) == expected and not computed()
    assert captioner.index(folder) == 4 and computed() == ["secret2.png", "secret3.png"]


def test_a_deleted_photo_is_erased_for_good_from_every_store(captioner, model_file, folder, photos):
    second = DenseCaptioner.load(model_file, overrides=["MODEL.DENSECAP.SEARCH.CANDIDATES", 9])
    traces = {}
    for model in (captioner, second):
        (candidates,) = model.library.encode(photos[:1])
        traces[model.library.file] = b"secret0", candidates["boxes"][:3].tobytes()
        model.index(folder)

    def found():
        return [trace in file.read_bytes() for file in traces for trace in traces[file]]

    assert found() == [True] * 4
    photos[0].unlink()
    hits(captioner, photos[1])
    assert found() == [False] * 4 and set(user_folder().glob("library-*")) == set(traces)


@pytest.mark.parametrize("in_its_place", ["nothing", "a mount point", "another drive"])
def test_an_unmounted_drive_keeps_its_entries(in_its_place, captioner, folder, photos, other):
    captioner.index(folder)
    folder.rename(folder.with_name("unmounted"))
    if in_its_place == "a mount point":
        folder.mkdir()
    if in_its_place == "another drive":
        write_picture(folder / "unrelated.png", seed=9)
    hits(captioner, [other, folder], on_error=lambda error: None)
    assert count(captioner) == 5 + (in_its_place == "another drive")
    captioner.index(other, prune=True)
    assert count(captioner) == 1 + (in_its_place == "another drive")


def test_a_folder_shows_deletions_when_emptied_or_renumbered(
    captioner, folder, photos, other, monkeypatch
):
    captioner.index([folder, other])
    other.unlink()
    assert captioner.index([]) == 0 and count(captioner) == 4
    monkeypatch.setattr(files.Home, "of", lambda folder: files.Home(1, 2))
    photos[0].unlink()
    assert captioner.index([]) == 0 and count(captioner) == 3


def test_a_link_counts_as_its_target(captioner, folder, photos, other):
    (folder / "link.png").symlink_to(other)
    captioner.index(folder)
    away = other.parent.rename(folder.with_name("unmounted"))
    assert captioner.index(photos) == 4 and count(captioner) == 5
    write_picture(away.rename(other.parent) / "neighbour.png")
    other.unlink()
    assert captioner.index(photos) == 4 and count(captioner) == 4


def test_the_cache_of_0_2_is_erased_with_its_photos_or_pruned(captioner, folder, photos, tmp_path):
    user_folder().mkdir()
    (tmp_path / "mount point").mkdir()
    paths = photos[0], folder / "deleted.png", tmp_path / "mount point/away.png"
    with closing(sqlite3.connect(old := user_folder() / "regions-0.sqlite")) as cache, cache:
        cache.execute("CREATE TABLE entries (key, value, checksum, source BLOB UNIQUE)")
        cache.executemany("INSERT INTO entries VALUES (0, 0, 0, ?)", [(bytes(p),) for p in paths])
    hits(captioner, photos[1])
    assert [bytes(path) in old.read_bytes() for path in paths] == [True, False, True]
    captioner.index([], prune=True)
    assert not old.exists() and count(captioner) == 1


def test_the_store_depends_only_on_what_changes_its_values(captioner, model_file, tmp_path):
    def store(*overrides, model=model_file):
        return DenseCaptioner.load(model, overrides=overrides).library.file

    idle = "TEST.SHOWN.REGIONS 3 MODEL.DENSECAP.BEAM_SIZE 2 SOLVER.MAX_ITER 7 SEED 3 OUTPUT_DIR x"
    idle += " MODEL.ROI_HEADS.NMS_THRESH_TEST 0.1 TEST.PRECISION float32"
    copy = shutil.copy(model_file, tmp_path / "copy.pth")
    assert store(*idle.split()) == store(model=copy) == captioner.library.file

    loaded = DenseCaptioner.load(copy)
    retrained = tiny_model()
    next(retrained.parameters()).data += 1
    save_model(copy, retrained.state_dict(), tiny_config())
    stores = [captioner.library.file, loaded.library.file, store(model=copy)]
    stores += [store("INPUT.MIN_SIZE_TEST", 50), store("MODEL.RPN.POST_NMS_TOPK_TEST", 5)]
    loaded.cfg.MODEL.DENSECAP.SEARCH.CANDIDATES = 3
    assert len({*stores, loaded.library.file}) == 6


@pytest.mark.parametrize("damage", ["garbage", "cut", "one bit", "a folder"])
def test_a_damaged_store_is_rebuilt_or_skipped(damage, captioner, photos, caplog):
    def search():
        caplog.clear()
        return hits(captioner, photos[:3])

    expected, file = search(), captioner.library.file
    data = file.read_bytes().replace(b'"boxes ', b'"coxes ')
    file.unlink()
    if damage == "a folder":
        file.mkdir()
    else:
        file.write_bytes({"garbage": b"x" * 5000, "cut": data[:9000], "one bit": data}[damage])
    assert search() == expected and len(caplog.records) == 1 and str(file) in caplog.text
    assert search() == expected and len(caplog.records) == (damage == "a folder")


@pytest.mark.parametrize("pragma", ["max_page_count = 1", "query_only = ON"])
def test_a_full_or_read_only_store_is_still_read(
    pragma, captioner, folder, photos, computed, monkeypatch, caplog
):
    expected = hits(captioner, folder)
    captioner.library.file.unlink()
    captioner.index(photos[:2])
    computed()
    connect = sqlite3.connect

    def limited(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute(f"PRAGMA {pragma}")
        return database

    monkeypatch.setattr(sqlite3, "connect", limited)
    assert hits(captioner, folder) == expected and len(computed()) == 2
    assert len(caplog.records) == 1 and "cannot be used" in caplog.text
    with pytest.raises(DenseCapError, match=r"library-.* cannot be written .* another disk"):
        captioner.index(folder)
    assert count(captioner) == 2


def test_an_interrupted_run_goes_on(captioner, folder, photos, computed, monkeypatch):
    link = Store.link

    def interrupting(store, photo, file):
        link(store, photo, file)
        if file.name == "secret2.png":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "link", interrupting)
        captioner.index(folder)
    assert len(computed()) == 3 and count(captioner) == 2
    assert captioner.index(folder) == 4 and computed() == ["secret2.png", "secret3.png"]


def test_a_photo_that_changes_while_it_is_read_is_not_stored(captioner, photos, monkeypatch):
    compute = library.find_candidates
    monkeypatch.setattr(
        library, "find_candidates", lambda *a: write_picture(photos[0], (9, 9)) and compute(*a)
    )
    with pytest.raises(DenseCapError, match=r"secret0\.png changed while"):
        captioner.index(photos[0])
    assert count(captioner) == 0


def test_the_command(captioner, model_file, folder, photos, other, capsys):
    index = "index", "--model", model_file
    (folder / "broken.jpg").write_text("no picture")
    (folder / "film.mp4").touch()
    write_picture(folder / os.fsdecode(b"caf\xe9.png"), seed=8)
    assert "1 of the inputs could not be read" in refusal(*index, folder)
    messages = capsys.readouterr().err
    assert all(text in messages for text in ("broken.jpg", "film.mp4", "6/6", "search: 5."))

    run(*index, other, "INPUT.MIN_SIZE_TEST", 50)
    folder.rename(folder.with_name("unmounted"))
    assert "Nothing is pruned" in refusal(*index, other, folder, "--prune")
    assert count(captioner) == 6 and len(list(user_folder().glob("library-*"))) == 2
    run(*index, "--prune")
    assert count(captioner) == 1 and len(list(user_folder().glob("library-*"))) == 1

    assert "Name the photos" in refusal(*index) and "None of the" in refusal(*index, folder)
    with pytest.raises(DenseCapError, match="Only files"):
        captioner.index([np.zeros((9, 9, 3), np.uint8)])


def test_two_processes_share_the_work(captioner, model_file, folder, photos, computed, tmp_path):
    (folder / "zero.jpg").touch()
    (spy := tmp_path / "spy.py").write_text(
        "import os, pathlib\nfrom densecap_d2.inference.library import library\n"
        "from densecap_d2.io import cache\nfind = library.find_candidates\n"
        f"cache.user_cache_path = lambda name: pathlib.Path({str(user_folder())!r})\n"
        "library.find_candidates = lambda *a: os.write(1, os.environb[b'RANK']) and find(*a)"
    )
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    command = "-m", "densecap_d2", "index", folder, "--model", model_file, "--import", spy
    result = subprocess.run(
        [sys.executable, *torchrun.split(), *command], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 1 and "1 of the inputs could not be read" in result.stderr
    assert len(result.stdout) == 4 and set(result.stdout) == {"0", "1"}
    for photo in photos:
        (hit,) = captioner.search(photo, "a dog", top_k=1)
        assert hit.scores == pytest.approx(captioner.find(photo, "a dog").scores[:1], abs=0.01)
    assert not computed()
