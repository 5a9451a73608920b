import itertools
import shutil
from pathlib import Path

import pytest
from helpers import write_json, write_picture

from densecap_d2 import DenseCapError
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.renumbering import check_sizes
from densecap_d2.data.prepare.source import find_source
from densecap_d2.inference.batch.given_boxes import read_given_boxes

LABELS = Path("set/labels.json")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_labels(sizes, names=None):
    images = [
        {"id": i, "file_name": f"{name}.jpg", "width": width, "height": height}
        for i, (name, (width, height)) in enumerate(zip(names or range(9), sizes, strict=False))
    ]
    boxes = [{"image_id": i, "bbox": [1, 2, 30, 40], "caption": f"dog {i}"} for i in range(3)]
    write_json(LABELS, {"images": images, "annotations": boxes})


def write_coco(sizes):
    write_labels(sizes)
    return [write_picture(Path(f"set/{i}.jpg"), size, seed=i) for i, size in enumerate(sizes)]


def shift(pictures):
    """Delete the first picture, and number the others from the start."""
    for new, old in itertools.pairwise(pictures):
        old.replace(new)


def prepare(folder="set"):
    return open_index(find_source(folder))


@pytest.mark.parametrize("fix", ["labels", "record"])
def test_pictures_renumbered_since_the_last_run_are_refused_until_that_is_settled(fix):
    pictures = write_coco([(100, 80)] * 3)
    prepare()
    shift(pictures)
    shutil.copytree("set", "copy")
    for folder in ("copy", "set", "set"):
        with pytest.raises(DenseCapError, match=r"now \S+/0\.jpg as 1\.jpg") as refusal:
            prepare(folder)
    if fix == "labels":
        write_labels([(100, 80)] * 3, ["gone", 0, 1])
    else:
        Path(str(refusal.value).rpartition("delete ")[2].removesuffix(".")).unlink()
    assert len(prepare().with_pictures()) == 2


def test_a_picture_that_was_edited_or_copied_over_is_reported_and_kept():
    pictures = write_coco([(100, 80)] * 3)
    assert "have changed" not in prepare().summary()
    write_picture(pictures[0], seed=9)
    shutil.copy(pictures[2], pictures[1])
    index = prepare()
    assert "2  pictures that have changed" in index.summary() and len(index.with_pictures()) == 3


def test_sizes_show_a_renumbering_before_the_first_run():
    pictures = write_coco([(100, 80), (120, 60), (90, 90)])
    shift(pictures)
    for read in (prepare, lambda: read_given_boxes(LABELS, pictures[:2])):
        with pytest.raises(DenseCapError, match=r"0\.jpg is 120 x 60, as 1\.jpg should be"):
            read()


@pytest.mark.parametrize(
    "sizes",
    [
        [((640, 480), (640, 480)), ((640, 480), (500, 500)), ((640, 480), (800, 400))],
        [((640, 480), (480, 640)), ((480, 640), (640, 480))],
        [((640, 480), (320, 240)), ((320, 240), (640, 480))],
        [((640, 480), (500, 500)), ((500, 500), (640, 480)), *[((9, 9), (9, 9))] * 99],
    ],
    ids=["a tool's default", "turned", "scaled", "chance"],
)
def test_other_wrong_sizes_are_no_renumbering(sizes):
    assert check_sizes(LABELS, [("1.jpg", *pair) for pair in sizes]) is None
