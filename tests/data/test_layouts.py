"""Finding a dataset's files and pictures, and telling its pictures and splits apart."""

import errno
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from detectron2.data import DatasetCatalog
from helpers import read_json, refusal, run, write_dataset, write_json, write_picture
from PIL import Image

from densecap_d2 import DenseCapError, register_densecap_dataset
from densecap_d2.data.catalog import count_words, index_of
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source, visual_genome_source
from densecap_d2.io.pictures import read_picture
from densecap_d2.structures import RegionFilter

HEADER = "file_name,x,y,width,height,caption\n"


def write_coco(file, names, size=(100, 80)):
    """Images numbered from 1, each with one region whose caption is the file's stem."""
    images = [
        {"id": i, "file_name": name, "width": size[0], "height": size[1]}
        for i, name in enumerate(names, 1)
    ]
    regions = [{"image_id": i["id"], "bbox": [1, 2, 30, 40], "caption": file.stem} for i in images]
    return write_json(file, {"images": images, "annotations": regions})


def write_table(file, names):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(HEADER + "".join(f"{name},1,2,30,40,a dog\n" for name in names))
    return file


def write_pictures(folder, *names):
    for name in names:
        write_picture(folder / name)


def opened(path, **options):
    return open_index(find_source(path, **options))


def splits(folder, path=None):
    pairs = opened(path or folder).with_pictures()
    return {os.path.relpath(picture, folder): image.split for image, picture in pairs}


@pytest.mark.parametrize(
    ("labels", "pictures"),
    [
        ("{}.json", "{}/1.jpg"),
        ("annotations/instances_{}2017.json", "{}2017/1.jpg"),
        ("annotations/{}.json", "images/{}/1.jpg"),
        ("export/{}/_annotations.coco.json", "export/{}/1.jpg"),
    ],
)
def test_ids_and_names_may_restart_in_each_split(labels, pictures, tmp_path):
    for split in ("train", "valid"):
        write_coco(tmp_path / labels.format(split), ["1.jpg"])
        write_pictures(tmp_path, pictures.format(split))
    assert splits(tmp_path) == {pictures.format("train"): "train", pictures.format("valid"): "val"}
    assert len({image.id for image in opened(tmp_path).images}) == 2
    assert list(splits(tmp_path, tmp_path / labels.format("valid"))) == [pictures.format("valid")]


def test_no_picture_lands_in_two_splits(tmp_path):
    write_pictures(tmp_path, "images/a.jpg", "images/b.jpg")
    write_coco(tmp_path / "train.json", ["a.jpg", "a.jpg"])
    write_coco(tmp_path / "val.json", ["b.jpg", "./images/a.jpg"], size=(50, 40))
    index = opened(tmp_path)
    assert splits(tmp_path) == {"images/a.jpg": "train", "images/b.jpg": "val"}
    boxes, phrases = index.regions(index.images[0])
    assert phrases == ["train", "val"] and boxes.tolist() == [[1, 2, 31, 42], [2, 4, 62, 84]]
    assert "a.jpg: train, val" in index.summary()


def test_a_missing_picture_is_not_replaced_by_a_namesake(tmp_path):
    write_pictures(tmp_path, "a/1.jpg", "b/2.jpg", "c/3.jpg", "d/3.jpg", "e/4.jpg")
    write_table(tmp_path / "a.csv", ["b/1.jpg", "3.jpg", "/x/4.jpg", "/y/4.jpg", "C:\\b\\2.JPG"])
    assert list(splits(tmp_path)) == ["b/2.jpg"]
    assert sorted(opened(tmp_path).report.counts.values()) == [1, 3]


def test_each_of_cvats_subsets_has_its_own_pictures(tmp_path):
    for subset in ("batch 1", "batch 2"):
        write_coco(tmp_path / f"annotations/instances_{subset}.json", ["1.jpg"])
        write_pictures(tmp_path, f"images/{subset}/1.jpg")
    assert list(splits(tmp_path)) == ["images/batch 1/1.jpg", "images/batch 2/1.jpg"]


def test_pictures_elsewhere_are_named_with_images(tmp_path, capsys):
    write_pictures(tmp_path, "photos/june/1.jpg")
    data = write_table(tmp_path / "data/a.csv", ["1.jpg"]).parent
    assert "'1.jpg'" in (message := refusal("prepare", data)) and "--images DIR" in message
    assert "no such folder" in refusal("prepare", data, "--images", tmp_path / "typo")
    run("prepare", data, "--images", tmp_path / "photos", "--caption-field", "caption")
    assert "Read a.csv as a table" in capsys.readouterr().out
    register_densecap_dataset("mine", data, tmp_path / "photos")
    assert DatasetCatalog.get("mine_train")[0]["file_name"] == str(tmp_path / "photos/june/1.jpg")


def test_a_path_in_the_labels_leads_no_output_astray(tmp_path):
    write_pictures(tmp_path, "outside/1.jpg")
    data = write_table(tmp_path / "data/a.csv", ["../outside/1.jpg"]).parent
    run("prepare", data, "--preview", data / "out")
    assert sorted(tmp_path.rglob("*.jpg")) == [
        data / "out/preview-1-1.jpg",
        tmp_path / "outside/1.jpg",
    ]


def test_a_preview_never_overwrites_a_picture(tmp_path):
    write_pictures(tmp_path, "1.jpg", "preview-1-1.jpg")
    write_table(tmp_path / "a.csv", ["1.jpg", "preview-1-1.jpg"])
    assert "overwritten" in refusal("prepare", tmp_path, "--preview", tmp_path)


def test_two_exports_are_not_mixed_and_a_broken_split_is_not_skipped(tmp_path):
    files = [write_coco(tmp_path / f"export-{day}.json", ["1.jpg"]) for day in ("mon", "tue")]
    with pytest.raises(DenseCapError, match=r"several sets of labels: export-mon\.json"):
        opened(tmp_path)
    files[0].rename(tmp_path / "train.json")
    assert "Not read: export-tue.json" in opened(tmp_path).summary()
    (tmp_path / "valid.json").write_text('{"info": ')
    with pytest.raises(DenseCapError, match=r"valid\.json.*cut short"):
        opened(tmp_path)


def test_splits_come_from_a_column_or_from_a_file_of_any_spelling(tmp_path):
    write_pictures(tmp_path, "a.jpg", "b.jpg")
    rows = "a.jpg,1,2,3,4,x,Test\nb.jpg,1,2,3,4,x,dev\n"
    (tmp_path / "a.csv").write_text(HEADER.replace("\n", ",Split\n") + rows)
    assert splits(tmp_path) == {"a.jpg": "test", "b.jpg": "val"}
    write_json(tmp_path / "my_splits.json", {"validation": ["a.jpg"], "train": ["b"]})
    assert splits(tmp_path) == {"a.jpg": "val", "b.jpg": "train"}


def test_macos_metadata_and_names_that_are_not_utf_8(tmp_path, capsys):
    data = tmp_path / os.fsdecode(b"donn\xe9es")
    write_pictures(data, os.fsdecode(b"caf\xe9.jpg"))
    write_table(data / "a.csv", ["caf%E9.jpg", "._caf%E9.jpg"])
    for name in ("._a.csv", "._caf%E9.jpg", "._train.json"):
        (data / name).write_bytes(b"\0\5\x16\7Mac OS X")
    run("prepare", data, "--preview", tmp_path / "preview")
    assert "Not read" not in capsys.readouterr().out
    assert [image.id for image, _ in opened(data).with_pictures()] == ["caf%E9"]
    elsewhere = write_table(tmp_path / "labels/a.csv", [f"{tmp_path}/donn%E9es/caf%E9.jpg"])
    assert opened(elsewhere).pictures == opened(data).pictures


def test_a_guessed_encoding_is_named(tmp_path):
    for encoding in ("utf-8", "utf-16", "cp1252"):
        (tmp_path / "a.csv").write_text(HEADER + "1.jpg,1,2,3,4,crème brûlée\n", encoding)
        assert ("Windows-1252" in opened(tmp_path).summary()) == (encoding == "cp1252")


def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path):
    rows = ["1.jpg,16,24,64,48," + "铬厨秤介" * 3, *["1.jpg,96,12,48,30,a red kite"] * 3]
    (tmp_path / "a.csv").write_text(HEADER + "\n".join(rows), "utf-8")
    assert next(opened(tmp_path).phrases()) == "铬厨秤介" * 3


def test_percents_are_not_taken_for_pixels(tmp_path):
    write_picture(tmp_path / "1.jpg", (400, 300))
    (tmp_path / "a.csv").write_text(HEADER + "1.jpg,10.5,20,50,62.5,a dog\n" * 10)
    assert "percents" in refusal("prepare", tmp_path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_stay_on_their_things_when_the_labels_ignore_exif(orientation, tmp_path):
    (exif := Image.Exif())[274] = 6
    write_picture(tmp_path / "sideways.jpg", exif=exif)
    pixels = np.zeros((80, 80, 3), np.uint8)
    pixels[2:42, 1:31], exif[274] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "square.png", exif=exif)
    labels = read_json(write_coco(tmp_path / "a.json", ["sideways.jpg", "square.png"]))
    labels["images"][1]["width"] = 80
    index = opened(write_json(tmp_path / "a.json", labels))
    ((x1, y1, x2, y2),) = index.regions(index.images[1]).boxes.astype(int)
    inside = read_picture(index.pictures[1], (80, 80))[y1:y2, x1:x2]
    assert inside.all() and inside.size == 30 * 40 * 3


@pytest.mark.parametrize("name", ["{}_v1.json.zip", "{}_v1.zip", "{}.json"])
def test_visual_genome_1_0_is_found_as_it_is_downloaded_or_unzipped(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    root = write_dataset(tmp_path / "visual_genome", {1: [(1, 2, 3, 4, "a dog")]})
    content = read_json(root / "region_descriptions.json")
    content[0]["regions"][0]["image"] = 1
    write_json(root / "region_descriptions.json", content)
    for file in [*root.glob("*_*.json")] if name.endswith("zip") else ():
        with zipfile.ZipFile(root / name.format(file.stem), "w") as archive:
            archive.write(file, file.name)
            archive.writestr(f"__MACOSX/._{file.name}", "\0" * 500)
        file.unlink()
    index = open_index(visual_genome_source("1.0"))
    assert len(index.source.files) == 2 and list(index.phrases()) == ["a dog"]


def test_an_edit_that_keeps_the_size_and_date_is_seen(tmp_path):
    file = write_table(tmp_path / "a.csv", ["1.jpg"])
    before = file.stat()
    assert list(opened(tmp_path).phrases()) == ["a dog"]
    file.write_text(file.read_text().replace("dog", "cat"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(opened(tmp_path).phrases()) == ["a cat"]


@pytest.mark.parametrize("name", ["*/text.npy", "*/boxes.npy", "index-*.json"])
def test_a_damaged_index_is_rebuilt_with_a_warning(name, tmp_path, caplog):
    before = opened(write_dataset(tmp_path, {1: [(1, 2, 3, 4, "a dog")]}))
    (file,) = before.folder.parent.glob(name)
    data = file.read_bytes()
    file.write_bytes(data.replace(b"100, 80", b"100, 90") if "json" in name else data[:-1] + b"x")
    after = opened(tmp_path)
    boxes, phrases = after.regions(after.images[0])
    assert (boxes.tolist(), phrases, after.images) == ([[1, 2, 4, 6]], ["a dog"], before.images)
    assert "damaged" in caplog.text


def test_an_index_that_cannot_be_kept_is_made_for_the_run(tmp_path, caplog):
    (write_dataset(tmp_path, {1: [(1, 2, 3, 4, "a dog")]}) / ".densecap_d2").touch()
    assert list(opened(tmp_path).phrases()) == ["a dog"]
    assert "cannot be kept" in caplog.text


def test_word_counts_do_without_their_cache(tmp_path, monkeypatch, caplog):
    def full(path, value):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    register_densecap_dataset("mine", write_dataset(tmp_path, {1: [(1, 2, 3, 4, "a dog")]}))
    expected = count_words("mine_train", RegionFilter())
    next(Path(index_of("mine_train").folder).glob("words-*")).write_text("[1, 2]")
    monkeypatch.setattr("densecap_d2.data.catalog.write_json", full)
    assert count_words("mine_train", RegionFilter()) == expected
    assert (expected.words, expected.empty) == ({"a": 1, "dog": 1}, set())
    assert "damaged" in caplog.text and "No space left" in caplog.text
