"""An edit that keeps a picture's size and date is seen by everything that remembers pictures."""

import os
import time

import pytest
from helpers import write_picture
from PIL import Image

from densecap_d2 import DenseCaptioner, register_densecap_dataset
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.engine.resuming import describe_data


def write_turned(path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return write_picture(path, exif=exif)


def turn_unseen(path):
    before = path.stat()
    time.sleep(0.02)  # File times are coarse.
    write_turned(path, 6)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def write_labels(folder, *names):
    rows = [f"{name},1,2,30,40,a dog" for name in names]
    (folder / "a.csv").write_text("\n".join(["file_name,x,y,width,height,caption", *rows]))
    return folder / "a.csv"


def test_a_search_sees_such_an_edit(model_file, tmp_path):
    model, photo = DenseCaptioner.load(model_file), write_turned(tmp_path / "1.jpg", 1)
    (before,) = model.search(photo, "a dog", top_k=1)
    turn_unseen(photo)
    (hit,) = model.search(photo, "a dog", top_k=1)
    assert hit.boxes.tolist() == model.find(photo, "a dog", top_k=1).boxes.tolist()
    assert hit.boxes.tolist() != before.boxes.tolist()


def test_the_index_and_the_checkpoints_see_such_an_edit(tmp_path):
    photo, labels = write_turned(tmp_path / "1.jpg", 1), write_labels(tmp_path, "1.jpg")
    register_densecap_dataset("mine", labels)
    before = describe_data(["mine_train"])
    turn_unseen(photo)
    assert describe_data(["mine_train"])["pictures"] != before["pictures"]
    assert open_index(find_source(labels)).images[0].width == 80


@pytest.mark.parametrize(
    ("name", "file", "is_same"),
    [
        ("2023/IMG_1.jpg", "2024/IMG_1.jpg", False),
        ("/home/me/2023/IMG_1.jpg", "photos/2024/IMG_1.jpg", False),
        ("2023/june/IMG_1.jpg", "2024/june/IMG_1.jpg", False),
        ("2023/images/IMG_1.jpg", "2024/images/IMG_1.jpg", False),
        ("photos/IMG_1.jpg", "2024/IMG_1.jpg", False),
        ("2023/IMG_1.jpg", "archive/2023/IMG_1.jpg", True),
        ("/home/me/2023/IMG_1.jpg", "2023/IMG_1.jpg", True),
        ("/home/me/2023/IMG_1.jpg", "images/IMG_1.jpg", True),
        ("IMG_1.jpg", "2024/IMG_1.jpg", True),
    ],
)
def test_labels_follow_a_moved_picture_but_go_to_no_namesake(name, file, is_same, tmp_path):
    write_picture(tmp_path / file)
    assert len(open_index(find_source(write_labels(tmp_path, name))).with_pictures()) == is_same
