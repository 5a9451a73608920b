import pytest
from detectron2.data.datasets import load_coco_json
from helpers import read_json, refusal, run, write_dataset, write_json

BOX = {"bbox": [1.5, 2, 30, 40], "category_id": 18, "iscrowd": 0, "area": 1200}
COCO = {
    "info": {"year": 2017},
    "licenses": [{"id": 1, "name": "CC BY"}],
    "images": [
        {"id": i, "file_name": f"{i}.jpg", "width": 64, "height": 64} for i in range(11, 16)
    ],
    "annotations": [BOX | {"id": n, "image_id": 11 + n % 5} for n in range(10)],
    "categories": [{"id": 18, "name": "dog"}],
}


@pytest.fixture
def genome(tmp_path):
    """Its pictures are absent, since the labels are all that the command needs."""
    regions = {i: [(1, 1, 9, 9, "a dog")] for i in range(1, 7)}
    folder = write_dataset(tmp_path / "vg", regions, pictures=False)
    write_json(folder / "splits.json", {"train": [1], "val": [2, 3], "test": [4, 5]})
    images, coco_ids = read_json(folder / "image_data.json"), [11, 12, None, 14, 99, 15]
    joined = [image | {"coco_id": i} for image, i in zip(images, coco_ids, strict=True)]
    write_json(folder / "image_data.json", joined)
    return folder


def test_detectron2_reads_all_but_the_val_and_test_images(genome, tmp_path, capsys):
    whole, output = write_json(tmp_path / "coco.json", COCO), tmp_path / "new/train.json"
    run("coco-without-vg", genome, whole, "--output", output)
    printed = capsys.readouterr().out
    assert "with 3 images. Of the 3 val and test images that come from COCO, 2 were" in printed
    expected = [image for image in load_coco_json(whole, "") if image["image_id"] in (11, 13, 15)]
    assert load_coco_json(output, "") == expected
    written = read_json(output)
    assert written["annotations"] == [a for a in COCO["annotations"] if a["image_id"] % 2]
    assert all(written[key] == COCO[key] for key in ("licenses", "categories"))

    again = "--output", tmp_path / "again.json"
    assert "nothing to leave out" in refusal("coco-without-vg", genome, output, *again)
    assert "is an input" in refusal("coco-without-vg", genome, whole, "--output", whole)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "lacks images or categories"),
        (COCO | {"categories": []}, "lacks images or categories"),
        (COCO | {"annotations": [BOX]}, "entry 1 of annotations"),
    ],
)
def test_another_file_is_refused_and_nothing_is_written(genome, tmp_path, content, message):
    file, output = write_json(tmp_path / "coco.json", content), tmp_path / "train.json"
    assert message in refusal("coco-without-vg", genome, file, "--output", output)
    assert not output.exists()


def test_a_dataset_without_coco_ids_is_refused(few_scenes, tmp_path):
    files = write_json(tmp_path / "coco.json", COCO), "--output", tmp_path / "train.json"
    assert "no val or test image has a coco_id" in refusal("coco-without-vg", few_scenes, *files)
