import os

import pytest
from helpers import write_json, write_picture

from densecap_d2 import DenseCapError
from densecap_d2.inference.given_boxes import read_given_boxes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "file_name,x,y,width,height,caption,score\nin/1.jpg,10,20,30,40,'=x,0.5\n"),
        ("a.tsv", "image\tx1\ty1\tx2\ty2\n1\t10\t20\t40\t60\n"),
        ("b.csv", "file,width,height,x1,y1,x2,y2\n1.jpg,200,160,20,40,80,120\n"),
        ("a.json", '[{"file_name": "C:\\\\photos\\\\1.jpg", "bbox": [10, 20, 30, 40]}]'),
        ("a.jsonl", '{"image": "1.jpg", "suffix": "x<loc_100><loc_250><loc_400><loc_750>"}'),
    ],
)
def test_boxes_come_in_any_format(name, text, tmp_path, caplog):
    pictures = [write_picture(tmp_path / f"in/{i}.jpg") for i in (1, 2)]
    (tmp_path / name).write_text(text)
    first, second = read_given_boxes(tmp_path / name, pictures).values()
    assert first.round().tolist() == [[10, 20, 40, 60]] and second.shape == (0, 4)
    assert not caplog.text


def test_stray_entries_and_boxes_outside_are_warned_of(tmp_path, caplog):
    picture = write_picture(tmp_path / "in" / os.fsdecode(b"\xe9.jpg"))
    write_picture(tmp_path / "other/%E9.jpg")
    boxes = [[0, 0, 100.5, 80], [90, 0, 20, 5], [100, 0, 5, 5], [-9, 0, 5, 5]]
    rows = [{"file_name": "in/%E9.jpg", "bbox": box} for box in boxes]
    rows += [rows[0] | {"file_name": name} for name in ("9.jpg", "other/%E9.jpg")]
    assert (
        len(read_given_boxes(write_json(tmp_path / "a.json", rows), [picture])[str(picture)]) == 4
    )
    strays, outside, crossing = caplog.messages
    caplog.clear()
    assert "2 pictures that are not among the inputs, such as 9.jpg" in strays
    assert (
        outside.startswith(f"{picture} is 100 x 80") and "lies outside it, as do 1 more" in outside
    )
    assert "[90.0, 0.0, 20.0, 5.0] lies partly outside it." in crossing


def test_a_path_from_another_machine_goes_to_the_picture_that_it_fits_best(tmp_path):
    pictures = [write_picture(tmp_path / folder / "1.jpg") for folder in "ab"]
    rows = [{"file_name": f"/gone/{f}/1.jpg", "bbox": [x, 0, 5, 5]} for x, f in enumerate("ab")]
    file = write_json(tmp_path / "a.json", rows)
    for inputs, lefts in ((pictures, [[0], [1]]), (pictures[1:], [[1]])):
        assert [b[:, 0].tolist() for b in read_given_boxes(file, inputs).values()] == lefts


def test_boxes_do_not_go_to_a_namesake_in_another_folder(tmp_path, caplog):
    picture = write_picture(tmp_path / "2024/IMG_1.jpg")
    file = write_json(tmp_path / "a.json", [{"file_name": "2023/IMG_1.jpg", "bbox": [1, 2, 3, 4]}])
    assert not len(read_given_boxes(file, [picture])[str(picture)])
    assert "not among the inputs, such as 2023/IMG_1.jpg" in caplog.text


def test_what_the_reader_leaves_out_is_warned_of(tmp_path, caplog):
    shapes = [{"label": "a nose", "shape_type": "point", "points": [[5, 5]]}]
    file = write_json(tmp_path / "1.json", {"shapes": shapes, "imagePath": "1.jpg"})
    read_given_boxes(file, [write_picture(tmp_path / "1.jpg")])
    assert "shapes that give no box" in caplog.text


def test_no_boxes_are_fine_and_too_many_are_refused(tmp_path):
    picture, file = write_picture(tmp_path / "1.jpg"), tmp_path / "a.json"
    assert not len(read_given_boxes(write_json(file, []), [picture])[str(picture)])
    write_json(file, [{"file_name": "1.jpg", "bbox": [1, 2, 3, 4]}] * 10_001)
    with pytest.raises(DenseCapError, match="the limit is 10,000"):
        read_given_boxes(file, [picture])
