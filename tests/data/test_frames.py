"""Whether boxes are in a picture's stored frame or in the one that EXIF turns it to."""

import pytest
from data.writers import opened
from helpers import write_json, write_picture
from PIL import Image

STORED, UPRIGHT = (200, 100), (100, 200)
ONLY_STORED, ONLY_UPRIGHT, EITHER = [120, 10, 60, 40], [10, 120, 40, 60], [10, 20, 30, 40]


def dataset(folder, first_box, recorded):
    """Two pictures that EXIF turns by a quarter, and one that it turns by half."""
    images, annotations = [], []
    for i, (orientation, box) in enumerate([(6, first_box), (8, EITHER), (3, EITHER)]):
        (exif := Image.Exif())[274] = orientation
        write_picture(folder / f"{i}.jpg", STORED, exif=exif)
        width, height = (STORED if orientation == 3 else recorded) if recorded else (0, 0)
        images.append({"id": i, "file_name": f"{i}.jpg", "width": width, "height": height})
        annotations.append({"image_id": i, "bbox": box, "caption": "a dog"})
    return opened(write_json(folder / "a.json", {"images": images, "annotations": annotations}))


@pytest.mark.parametrize("recorded", [STORED, None])
@pytest.mark.parametrize(
    ("box", "frame", "half_turned"),
    [(ONLY_UPRIGHT, UPRIGHT, [10, 20, 40, 60]), (ONLY_STORED, STORED, [160, 40, 190, 80])],
)
def test_the_boxes_that_fit_one_frame_decide_for_all(recorded, box, frame, half_turned, tmp_path):
    index = dataset(tmp_path, box, recorded)
    assert [(image.width, image.height) for image in index.images] == [frame, frame, STORED]
    assert index.regions(index.images[2]).boxes.tolist() == [half_turned]
    assert all("EXIF" in reason and "check" not in reason for reason in index.report.counts)


@pytest.mark.parametrize(("recorded", "frame"), [(STORED, STORED), (None, UPRIGHT)])
def test_where_the_boxes_cannot_tell_exif_is_named(recorded, frame, tmp_path):
    index = dataset(tmp_path, EITHER, recorded)
    assert (index.images[0].width, index.images[0].height) == frame
    (count,) = [n for reason, n in index.report.counts.items() if "cannot tell" in reason]
    assert count == 2 and sum(index.report.counts.values()) == 3


def test_an_upright_size_with_boxes_that_fit_it_needs_no_remark(tmp_path):
    assert not dataset(tmp_path, EITHER, UPRIGHT).report.counts
