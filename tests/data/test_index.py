import pickle

import pytest
from detectron2.data import DatasetCatalog
from helpers import read_json, refusal, run, write_dataset, write_json, write_picture
from PIL import Image

from densecap_d2 import DenseCapError, register_densecap_dataset
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source

DOG = (10, 10, 30, 30, "a dog")


def index_of(folder):
    return open_index(find_source(folder))


def test_prepare_counts_what_it_drops_or_mends(tmp_path, capsys):
    regions = {i: [DOG] for i in range(1, 12)}
    regions[1] += [
        (1, 1, 5, 5, "word " * 11),
        (1, 1, 5, 5, " . "),
        (200, 1, 5, 5, "x"),
        (1, 1, 0, 5, "x"),
        (-9, 1, 20, 5, "x"),
    ]
    regions[2] = [(0.1, 0.1, 0.5, 0.5, "normalised")]
    regions[3] = [(60, 50, 90, 70, "corners")]
    images = write_dataset(tmp_path, regions) / "images"
    (images / "4.jpg").unlink()
    (images / "5.jpg").write_bytes((images / "5.jpg").read_bytes()[:-300])
    write_picture(images / "6.jpg", (50, 40))
    write_picture(images / "7.jpg", (100, 200))
    (exif := Image.Exif())[274] = 6
    write_picture(images / "8.jpg", exif=exif)
    described = read_json(tmp_path / "region_descriptions.json")
    described[8]["regions"][0]["region_id"] = described[9]["regions"][0]["region_id"] = 77
    write_json(tmp_path / "region_descriptions.json", [*described, described[10]])

    run("prepare", tmp_path, "--preview", tmp_path / "preview")
    report, printed = index_of(tmp_path).report, capsys.readouterr().out
    expected = {
        "over 10 words": (1, "word word"),
        "empty phrases": (1, "image 1"),
        "empty or outside": (2, "200.0"),
        "cross the image's edge": (1, "-9.0"),
        "normalised": (1, "image 2"),
        "like corners": (1, "image 3"),
        "missing pictures": (1, "4.jpg"),
        "unreadable pictures": (1, "5.jpg"),
        "in scale": (1, "6.jpg"),
        "in shape": (1, "7.jpg"),
        "EXIF": (1, "8.jpg"),
        "duplicate region ids": (1, "77"),
        "duplicate image ids": (1, "11"),
    }
    assert len(report.counts) == len(expected)
    for words, (count, example) in expected.items():
        (reason,) = [reason for reason in report.counts if words in reason]
        assert report.counts[reason] == count and example in report.examples[reason][0]
        assert reason in printed
    index = index_of(tmp_path)
    for image in index.images[3:5]:
        assert f"{image.id}" in index.picture_advice(image).replace(str(tmp_path), "")
    assert len(list((tmp_path / "preview").glob("*.jpg"))) == 6


def test_a_rounded_box_at_the_edge_is_not_reported(tmp_path):
    write_dataset(tmp_path, {1: [(0.92, 10, 99.09, 30, "a wall")]})
    assert not index_of(tmp_path).report.counts


@pytest.mark.parametrize(
    ("box", "message"), [((0.2, 0.2, 0.5, 0.5), "normalised"), ((50, 40, 90, 70), "corners")]
)
def test_a_dataset_in_another_box_convention_is_refused(box, message, tmp_path):
    write_dataset(tmp_path, {i: [(*box, "a dog")] for i in range(4)})
    assert message in refusal("prepare", tmp_path)
    assert message in refusal("train", "--config-file", "cocg_scenes", "--data", tmp_path)


def test_the_index_is_kept_until_something_changes(tmp_path, monkeypatch):
    write_dataset(tmp_path, {1: [DOG], 2: [DOG]})
    folders = [index_of(tmp_path).folder]

    def rebuilt():
        folders.append(index_of(tmp_path).folder)
        return folders[-1] != folders[-2]

    assert not rebuilt()
    write_json(tmp_path / "splits.json", {"train": [1], "val": [2]})
    assert rebuilt() and not rebuilt()
    (tmp_path / "images/2.jpg").write_text("no longer a picture")
    assert rebuilt() and len(index_of(tmp_path).with_pictures()) == 1
    next(folders[0].parent.glob("index-*.json")).write_text("{damaged")
    assert rebuilt()
    monkeypatch.setattr("densecap_d2.data.prepare.index.FORMAT", 99)
    assert rebuilt()
    assert [folder for folder in set(folders) if folder.exists()] == folders[-1:]


@pytest.mark.parametrize("released", [1, 2])
def test_an_index_of_a_release_is_read_anew_from_its_labels(released, tmp_path, monkeypatch):
    write_dataset(tmp_path, {1: [DOG]})
    with monkeypatch.context() as patch:
        patch.setattr("densecap_d2.data.prepare.index.FORMAT", released)
        patch.setattr("densecap_d2.data.formats.captions._texts", lambda value: ["misread"])
        assert list((old := index_of(tmp_path)).phrases()) == ["misread"]
    assert list(index_of(tmp_path).phrases()) == ["a dog"] and not old.folder.exists()


def test_nothing_is_written_to_a_read_only_dataset(tmp_path):
    write_dataset(tmp_path, {1: [DOG]}).chmod(0o555)
    before = set(tmp_path.rglob("*"))
    assert not index_of(tmp_path).folder.is_relative_to(tmp_path)
    assert set(tmp_path.rglob("*")) == before
    tmp_path.chmod(0o755)


def test_the_seeded_split_is_announced_and_ignores_order(tmp_path):
    indexes = [
        index_of(
            write_dataset(
                tmp_path / str(step),
                {i: [DOG] for i in range(30)[::step]},
                split=None,
                pictures=False,
            )
        )
        for step in (1, -1)
    ]
    assert [len(indexes[0].split(name)) for name in ("train", "val", "test")] == [23, 3, 4]
    assert len({frozenset((i.id, i.split) for i in index.images) for index in indexes}) == 1
    assert "seed 0" in indexes[0].summary()


def test_a_lost_picture_moves_no_image_between_splits(tmp_path):
    before = index_of(write_dataset(tmp_path, {i: [DOG] for i in range(30)}, split=None))
    (tmp_path / "images" / before.split("val")[0].file_name).unlink()
    assert [i.split for i in index_of(tmp_path).images] == [i.split for i in before.images]


def test_an_image_cannot_be_in_two_splits(tmp_path):
    write_json(write_dataset(tmp_path, {1: [DOG]}) / "splits.json", {"train": [1], "test": ["1"]})
    with pytest.raises(DenseCapError, match="both train and test"):
        index_of(tmp_path)


def test_dataset_dicts_are_detectron2s_and_do_not_carry_their_regions(tmp_path):
    write_dataset(tmp_path, {1: [DOG] * 500})
    register_densecap_dataset("mine", tmp_path)
    (image,) = DatasetCatalog.get("mine_train")
    assert len(pickle.dumps(image)) < 1000
    annotations = pickle.loads(pickle.dumps(image))["annotations"]
    assert len(annotations) == 500
    assert annotations[0] == {
        "bbox": [10, 10, 40, 40],
        "bbox_mode": 0,
        "category_id": 0,
        "caption": "a dog",
    }


def test_visual_genome_is_registered(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    message = refusal("train", "--config-file", "configs/cocg_vgg16.yaml")
    for needed in (
        "visual_genome",
        "region_descriptions.json",
        "VG_100K_2",
        "densecap_splits.json",
    ):
        assert needed in message

    root = write_dataset(tmp_path / "visual_genome", {1: [DOG], 2: [DOG], 3: [DOG]}, split=None)
    write_json(root / "densecap_splits.json", {"train": [1, 2], "val": [], "test": [3]})
    images = read_json(root / "image_data.json")
    write_json(root / "image_data.json", [images[0] | {"coco_id": 9}, *images[1:]])
    monkeypatch.setattr("densecap_d2.data.catalog.logger.warning", (warnings := []).append)
    assert [image["image_id"] for image in DatasetCatalog.get("vg_v1.2_train")] == [1, 2]
    assert [image["image_id"] for image in DatasetCatalog.get("vg_coco_train")] == [1]
    assert "77,398 as published" in warnings[0] and "38,080" in warnings[1]
    with pytest.raises(DenseCapError, match=r"region_descriptions_v1\.json"):
        DatasetCatalog.get("vg_v1.0_test")
