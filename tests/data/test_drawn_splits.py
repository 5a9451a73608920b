import json
import shutil
from collections import Counter

import pytest
from data.writers import opened
from helpers import write_json, write_picture

from densecap_d2.io.files import digest


def drawn(folder, ids, name="labels.csv"):
    """Label the pictures with these ids, and return the split of each."""
    folder.mkdir(exist_ok=True)
    rows = "".join(f"{i}.jpg,10,10,30,30,a dog\n" for i in ids)
    (folder / name).write_text("file_name,x,y,width,height,caption\n" + rows)
    return {image.id: image.split for image in opened(folder).images}


def test_no_picture_moves_as_a_dataset_grows_and_new_ones_fill_every_split(tmp_path):
    before = {}
    for count in (1, 2, 3, 4, 10, 11, 12, 30, 100, 1000):
        after = drawn(tmp_path, range(count))
        assert before.items() <= after.items() and None not in after.values()
        assert len(set(after.values())) == min(count, 3)
        before = after
    sizes = Counter(after.values())
    assert 80 < sizes["val"] < 120 and 80 < sizes["test"] < 120
    assert drawn(tmp_path, range(5, 20)).items() <= after.items()
    assert {path.name for path in tmp_path.iterdir()} == {"labels.csv", ".densecap_d2"}


@pytest.mark.parametrize("loss", ["deleted", "read-only", "moved"])
def test_splits_stay_whatever_becomes_of_the_index(loss, tmp_path, monkeypatch):
    folder = tmp_path / "data"
    before = drawn(folder, range(4))
    assert not before.items() <= drawn(tmp_path / "other", range(50)).items(), "not by hash alone"
    if loss == "deleted":
        shutil.rmtree(folder / ".densecap_d2")
    elif loss == "read-only":
        monkeypatch.setattr("densecap_d2.io.files.is_writable", lambda _: False)
    else:
        folder = folder.rename(tmp_path / "moved")
    assert before.items() <= drawn(folder, range(50)).items()


def test_a_picture_that_was_left_out_for_a_while_has_its_split_again(tmp_path):
    before = drawn(tmp_path, range(4))
    drawn(tmp_path, range(4, 50))
    assert before.items() <= drawn(tmp_path, range(50)).items()


def test_an_export_in_another_folder_may_number_its_images_anew(tmp_path):
    def splits(count):
        images = [{"id": count - i, "file_name": f"{i}.jpg"} for i in range(count)]
        boxes = [{"image_id": i["id"], "bbox": [9, 9, 30, 30], "caption": "a dog"} for i in images]
        file = write_json(tmp_path / f"{count}/a.json", {"images": images, "annotations": boxes})
        return {image.file_name: image.split for image in opened(file).images}

    assert splits(100).items() <= splits(150).items()


def test_a_larger_export_in_another_folder_has_the_same_splits(tmp_path):
    small, large = (drawn(tmp_path / str(count), range(count)) for count in (100, 1000))
    assert small.items() <= large.items()


def test_held_out_splits_stop_growing_at_their_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("densecap_d2.data.prepare.drawn_splits.MAX_HELD_OUT", 5)
    small, large = (drawn(tmp_path, range(count)) for count in (200, 400))
    assert small.items() <= large.items()
    assert Counter(large.values()) == {"train": 390, "val": 5, "test": 5}


@pytest.mark.parametrize("name", ["labels.csv", "a new export.csv"])
def test_the_splits_that_version_0_2_drew_stay(name, tmp_path):
    ranked = sorted(range(20), key=lambda i: digest(0, i))
    released = dict(zip(ranked, ["val"] * 2 + ["test"] * 2 + ["train"] * 16, strict=True))
    assert drawn(tmp_path, range(20)) != released
    (head,) = tmp_path.glob(".densecap_d2/index-*.json")
    images = [[i, f"{i}.jpg", 0, 0, None, released[i], i, i + 1, False, []] for i in range(20)]
    note = "There is no splits.json, so val and test got a tenth of the images, drawn with seed 0."
    content = {"images": images, "notes": [note], "stamp": "of 0.2.0"}
    write_json(head, {"format": 3, "content": content})
    (tmp_path / "labels.csv").unlink()
    assert released.items() <= drawn(tmp_path, range(50), name).items()


def test_a_new_copy_joins_its_picture_and_renumbering_moves_none(tmp_path):
    def splits(names):
        images = [{"id": i, "file_name": name} for i, name in enumerate(names)]
        boxes = [{"image_id": i["id"], "bbox": [9, 9, 30, 30], "caption": "a dog"} for i in images]
        (tmp_path / "a.json").write_text(json.dumps({"images": images, "annotations": boxes}))
        return {image.file_name: image.split for image in opened(tmp_path).images}

    before = splits([write_picture(tmp_path / f"{i}.jpg", seed=i).name for i in range(10)])
    tested = next(name for name in before if before[name] == "test")
    shutil.copy(tmp_path / tested, tmp_path / "copy.jpg")
    assert splits(["copy.jpg", *before]) == before | {"copy.jpg": "test"}


def test_splits_that_were_listed_are_not_taken_for_drawn_ones(tmp_path):
    listed = write_json(tmp_path / "splits.json", {"train": list(range(10))})
    assert set(drawn(tmp_path, range(10)).values()) == {"train"}
    listed.unlink()
    assert set(drawn(tmp_path, range(10)).values()) == {"train", "val", "test"}
