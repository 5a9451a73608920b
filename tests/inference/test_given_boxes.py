import os

import pytest
from helpers import refusal, write_json, write_picture

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.inference.batch.given_boxes import read_given_boxes
from densecap_d2.structures import to_corners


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


def test_stray_entries_are_warned_of(tmp_path, caplog):
    picture = write_picture(tmp_path / "in" / os.fsdecode(b"\xe9.jpg"))
    write_picture(tmp_path / "other/%E9.jpg")
    names = "in/%E9.jpg", "9.jpg", "other/%E9.jpg"
    file = write_json(tmp_path / "a.json", [{"file_name": n, "bbox": [0, 0, 9, 9]} for n in names])
    assert len(read_given_boxes(file, [picture])[str(picture)]) == 1
    (strays,) = caplog.messages
    assert "2 pictures that are not among the inputs, such as 9.jpg" in strays


@pytest.mark.parametrize(
    ("bbox", "cause"),
    [
        ([0.5, 0.25, 0.6, 0.5], "in fractions"),
        ([10, 10, 0, 30], "has no size"),
        ([100, 0, 5, 5], "lies outside it"),
        ([-9, 0, 5, 5], "lies outside it"),
    ],
)
def test_a_meaningless_box_is_refused_on_every_way_in(bbox, cause, model_file, tmp_path):
    picture, captioner = write_picture(tmp_path / "1.jpg"), DenseCaptioner.load(model_file)
    file = write_json(tmp_path / "a.json", [{"image_id": 1, "file_name": "1.jpg", "bbox": bbox}])
    for flag in ("--boxes", "--objects"):
        assert cause in refusal("predict", picture, "--model", model_file, flag, file)
    for option in ("boxes", "objects"):
        with pytest.raises(DenseCapError, match=rf"1\.jpg is 100 x 80 pixels.*{cause}"):
            captioner.describe(picture, **{option: to_corners(bbox)})
    with pytest.raises(DenseCapError, match=cause):
        captioner.explain(picture, to_corners(bbox))


def test_boxes_of_an_unknown_unit_are_refused(tmp_path):
    answer = {"from": "gpt", "value": '{"bbox_2d": [10, 10, 50, 50], "label": "a dog"}'}
    file = write_json(tmp_path / "a.json", [{"image": "1.jpg", "conversations": [answer]}])
    with pytest.raises(DenseCapError, match="pixels or thousandths"):
        read_given_boxes(file, [write_picture(tmp_path / "1.jpg")])


def test_an_overhang_and_a_few_empty_objects_are_warned_of(model_file, tmp_path, caplog):
    picture, captioner = write_picture(tmp_path / "1.jpg"), DenseCaptioner.load(model_file)
    boxes, good = [[0, 0, 100.5, 80], [90, 0, 110, 5]], [[5, 5, 50, 50], [0, 0, 30, 70]]
    result = captioner.describe(picture, boxes=boxes, objects=[*good, [100, 5, 100, 50]])
    overhang, empty = caplog.messages
    assert "from (90, 0) to (110, 5) lies partly outside it" in overhang and "no size" in empty
    assert result.to_dicts() == captioner.describe(picture, boxes=boxes, objects=good).to_dicts()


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
