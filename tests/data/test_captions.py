"""The rule that says which field holds a region's caption."""

import json

import pytest
from data.writers import (
    DOG,
    SIZE,
    assert_reads,
    each,
    flat_tasks,
    lines,
    opened,
    read,
    rect,
    table,
    write,
)

from densecap_d2 import DenseCapError
from densecap_d2.data.formats.captions import Captions, Choice

TWO = {"a.jpg": [*DOG["a.jpg"], ((5, 5, 9, 9), "a grey cat")]}
BOTH = TWO | {"b.jpg": [((1, 2, 30, 40), "a tall mast")]}


def phrases(folder, **options):
    return [text for _, _, text in read(folder, **options)]


def labelme(folder, *fields):
    shapes = [
        {"label": label, "description": "", "points": [[i, 1], [9, 9]]} | own
        for i, (label, own) in enumerate(zip(("dog", "cat"), fields, strict=True))
    ]
    return write(folder, {"a.json": json.dumps({"shapes": shapes, "imagePath": "a.jpg"})})


@pytest.mark.parametrize("key", ["caption", "description", "what"])
def test_attributes_beside_an_empty_description_prevail_over_the_class(key, tmp_path):
    dog, cat = ({"attributes": {key: text}} for text in ("a brown dog", "a grey cat"))
    assert phrases(labelme(tmp_path, dog, cat)) == ["a brown dog", "a grey cat"]
    assert phrases(labelme(tmp_path, {"description": "a pup"}, cat)) == ["a pup", "a grey cat"]


def test_a_label_is_the_caption_where_nothing_else_reads_like_one(tmp_path):
    colours = ({"attributes": {"colour": colour}} for colour in ("brown", "grey"))
    assert phrases(labelme(tmp_path, *colours)) == ["dog", "cat"]


@pytest.mark.parametrize(
    ("labels", "texts"),
    [(("thing", "thing"), ["sky", "grass"]), (("dog", "cat"), ["一只棕色的狗", "灰色的猫"])],
)
def test_phrases_without_spaces_prevail_over_the_class(labels, texts, tmp_path):
    fields = ({"label": a, "attributes": {"what": t}} for a, t in zip(labels, texts, strict=True))
    assert phrases(labelme(tmp_path, *fields)) == texts


def test_a_pictures_caption_on_each_of_cocos_annotations_is_not_theirs(tmp_path):
    content = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 0, "name": "a dog"}, {"id": 1, "name": "a cat"}],
        "annotations": [
            {"image_id": 1, "category_id": i, "bbox": [i, 1, 5, 5], "caption": "a day out"}
            for i in (0, 1)
        ],
    }
    assert phrases(write(tmp_path, {"a.json": json.dumps(content)})) == ["a dog", "a cat"]


def test_several_attributes_are_listed_with_an_example_each(tmp_path):
    texts = ({"en": "a dog", "de": "ein Hund"}, {"en": "a cat", "de": "eine Katze"})
    labelme(tmp_path, *({"attributes": text} for text in texts))
    with pytest.raises(DenseCapError, match=r"'en' \(such as 'a dog'\), 'de' \(such as 'ein Hund"):
        read(tmp_path)
    assert phrases(tmp_path, caption_field="de") == ["ein Hund", "eine Katze"]


def test_an_empty_phrase_hides_nothing_among_many(tmp_path):
    regions = [rect((1, 2, 3, i)) | {"phrase": "a dog"} for i in range(1, 1100)]
    regions[-1] |= {"phrase": "", "caption": "a cat"}
    write(tmp_path, {"a.json": json.dumps([{"id": "a", "regions": regions}])})
    assert phrases(tmp_path) == ["a dog"] * 1098 + ["a cat"]


def test_a_remark_on_a_row_without_a_caption_is_no_caption(tmp_path):
    rows = [["a.jpg", i, 2, 3, 4, f"dog number {i}", ""] for i in range(5)]
    rows[0][-2:] = "", "too dark here"
    write(tmp_path, {"a.csv": table([["file", *"xywh", "caption", "remark"], *rows])})
    assert phrases(tmp_path)[0] == ""
    assert "'remark' (such as 'too dark here')" in opened(tmp_path).summary()


@pytest.mark.parametrize("key", ["phrase", "label"])
def test_a_column_with_the_pictures_caption_is_not_the_regions(key, tmp_path):
    rows = [[name, *box, f"all of {name}", text] for name, box, text in each(BOTH)]
    write(tmp_path, {"a.csv": table([["file", *"xywh", "caption", key], *rows])}, BOTH)
    assert_reads(tmp_path, each(BOTH))
    assert "'caption' has one text for all boxes" in opened(tmp_path).summary()
    assert phrases(tmp_path, caption_field="caption")[0] == "all of a.jpg"


def test_a_pictures_caption_does_not_pass_to_its_list_of_regions(tmp_path):
    regions = [{"bbox": box, "phrase": text} for box, text in DOG["a.jpg"]]
    entry = {"file_name": "a.jpg", "caption": "a day out", "regions": regions}
    assert_reads(write(tmp_path, {"a.jsonl": lines([entry])}) / "a.jsonl", each(DOG))


@pytest.mark.parametrize(
    ("spans", "expected"),
    [([0, 5], "a dog"), ([[0, 5]], "a dog"), ([], ""), (None, "")],
)
def test_a_box_gets_only_its_part_of_a_cocos_sentence(spans, expected, tmp_path):
    images = [{"id": i, "file_name": "a.jpg", "caption": "a dog, a cat", **SIZE} for i in (1, 2)]
    first = {"image_id": 1, "bbox": [1, 2, 3, 4]} | (
        {} if spans is None else {"tokens_positive": spans}
    )
    second = {"image_id": 1, "bbox": [5, 6, 7, 8], "tokens_positive": [[7, 12]]}
    write(tmp_path, {"a.json": json.dumps({"images": images, "annotations": [first, second]})})
    assert phrases(tmp_path) == [expected, "a cat"]


@pytest.mark.parametrize("key", ["phrase", "what"])
@pytest.mark.parametrize("apart", [False, True])
def test_json_min_keeps_a_tasks_text_off_its_only_box(key, apart, tmp_path):
    tasks = [task | {"caption": "a day out"} for task in flat_tasks(BOTH, key)]
    files = {f"{i}.json": task for i, task in enumerate(tasks)} if apart else {"a.json": tasks}
    write(tmp_path, {name: json.dumps(content) for name, content in files.items()}, BOTH)
    assert_reads(tmp_path, each(BOTH))


def test_json_min_with_single_boxes_asks_unless_the_text_is_the_tasks_data(tmp_path):
    (task,) = flat_tasks(DOG, "phrase")
    write(tmp_path, {"a.json": json.dumps([task | {"caption": "a day out"}])})
    with pytest.raises(DenseCapError, match=r"'phrase' \(such as .*'caption' \(such as 'a day out"):
        read(tmp_path)
    data_first = {"image": task["image"], "caption": "a day out", "id": 1} | task
    assert_reads(write(tmp_path, {"a.json": json.dumps([data_first])}), each(DOG))


def test_nan_in_a_cell_is_no_caption(tmp_path):
    rows = [["a.jpg", 1, 2, 3, 4, "nan", "a dog"], ["a.jpg", 5, 6, 7, 8, "NaN", ""]]
    write(tmp_path, {"a.csv": table([["file", *"xywh", "caption", "phrase"], *rows])})
    assert phrases(tmp_path) == ["a dog", ""]


def test_a_copy_of_the_pictures_entry_in_a_region_is_not_its_text(tmp_path):
    own = {"phrase": "a dog"}, {"phrase": "a cat"}
    labelme(tmp_path, *(fields | {"image": {"caption": "a day out"}} for fields in own))
    assert phrases(tmp_path) == ["a dog", "a cat"]
    labelme(tmp_path, own[0], {"image": {"caption": "a day out"}})
    assert phrases(tmp_path) == ["a dog", "cat"]


def test_a_field_of_ids_is_read_if_the_user_names_it(tmp_path):
    write(tmp_path, {"labels.csv": "file_name,x,y,width,height,class_id\na.jpg,1,1,9,9,17"})
    assert phrases(tmp_path, caption_field="class_id") == ["17"]


@pytest.mark.parametrize("unfilled", [{}, {"caption": ""}])
def test_a_boxs_caption_does_not_depend_on_the_rows_before_it(unfilled):
    captions, box = Captions(Choice()), (1, 1, 9, 9)
    for _ in range(1100):
        assert captions.find("a.jpg", box, {"description": "a dog"} | unfilled) == ["a dog"]
    assert captions.find("a.jpg", box, {"description": "a dog", "caption": "a pug"}) == ["a pug"]


@pytest.mark.parametrize("layout", ["coco", "visual genome"])
@pytest.mark.parametrize(
    ("early", "late"),
    [
        ({"occluded": False}, {"caption": "a pug"}),
        (None, {"caption": "a pug"}),
        ([], [{"name": "caption", "value": "a pug"}]),
    ],
)
def test_a_caption_may_first_appear_late_inside_attributes(layout, early, late, tmp_path):
    box = {"x": 1, "y": 1, "width": 9, "height": 9}
    regions = [{"phrase": "a dog", "attributes": own} for own in [early] * 1100 + [late]]
    if layout == "coco":
        annotations = [region | {"image_id": 1, "bbox": box} for region in regions]
        content = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations}
    else:
        parts = enumerate([regions[:-1], regions[-1:]])
        content = [{"id": i, "regions": [box | region for region in part]} for i, part in parts]
    write(tmp_path, {"a.json": json.dumps(content)}, ["a.jpg", "0.jpg", "1.jpg"])
    assert phrases(tmp_path) == ["a dog"] * 1100 + ["a pug"]
