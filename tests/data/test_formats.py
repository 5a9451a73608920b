"""Labelling tools' exports and other layouts, each written here from one set of regions."""

import base64
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from data.writers import (
    DOG,
    HEIGHT,
    KEYED,
    ORIGINAL,
    SIZE,
    TILTED,
    WIDTH,
    WRITERS,
    assert_reads,
    each,
    flat_tasks,
    lines,
    percents,
    read,
    table,
    write,
)
from helpers import read_json, reference, write_json, write_picture

from densecap_d2 import DenseCapError
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.io.cells import escape_cell, unescape_cell


def random_regions(rng):
    texts = ['"Hope" on a boat', "café; au lait", "one, two & more", "एक भूरा कुत्ता", "it's = 5"]
    return {
        name: [
            (tuple(rng.randint(2, 45) for _ in "xywh"), rng.choice(texts))
            for _ in range(rng.randint(1, 3))
        ]
        for name in ("101.jpg", "b c.png", "é.jpg")
    }


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_gives_the_regions_that_were_written(writer, tmp_path):
    for seed in range(3):
        regions = random_regions(random.Random(seed))
        assert_reads(write(tmp_path / str(seed), writer(regions), regions), each(regions))


@pytest.mark.parametrize("writer", KEYED)
def test_the_only_text_is_the_caption_whatever_its_name(writer, tmp_path):
    assert_reads(write(tmp_path, writer(DOG, "What is it")), each(DOG))
    assert "captions from 'What is it'" in open_index(find_source(tmp_path)).summary()
    with pytest.raises(DenseCapError, match=r"'other'.*'What is it' \(such as 'a brown dog'\)"):
        read(tmp_path, caption_field="other")


def damaged(text, rng):
    """The text with a piece cut, repeated or replaced, or a JSON value of another kind."""
    odd = [None, True, -1, 1e308, "", "x", "../\0", [], {}, [[]], [None], {"a": 1}, [1, 2, 3, 4]]
    start = rng.randrange(len(text))
    end = start + rng.randint(0, 8)
    try:
        content = json.loads(text)
    except ValueError:
        content = None
    if content is None or rng.random() < 0.2:
        piece = rng.choice(["", text[start:end] * 2, *'"\t\n,<\0-', "1e999", "9" * 30, "[]"])
        return text[:start] + (piece + text[end:]) * (rng.random() < 0.9)

    def places(value):
        keys = value if type(value) is dict else range(len(value)) if type(value) is list else ()
        return [place for key in keys for place in [(value, key), *places(value[key])]]

    parent, key = rng.choice(places(content))
    parent[key] = rng.choice(odd)
    if rng.random() < 0.2:
        del parent[key]
    return json.dumps(content)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_damaged_file_gives_sound_regions_or_one_message(writer, tmp_path):
    rng = random.Random(0)
    ((name, text),) = writer({"a.jpg": [*DOG["a.jpg"], ((5, 5, 9, 9), "a cat")]}).items()
    write(tmp_path, {name: text})
    refused = 0
    for _ in range(40):
        (tmp_path / name).write_text(damaged(text, rng))
        try:
            for path, box, caption in read(tmp_path):
                assert path.name == "a.jpg" and np.isfinite(box).all() and type(caption) is str
        except DenseCapError as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert 0 < refused < 40


def test_cvats_shapes(tmp_path):
    xml = """<annotations><image name="a.jpg" subset="Validation" width="200" height="100">
      <box label="flag" xtl="50" ytl="20" xbr="90" ybr="40" rotation="30"/>
      <ellipse label="pond" cx="50" cy="50" rx="30" ry="10" rotation="90"/>
      <polygon label="tent" points="10,70;50,80;20,95"/>
      <mask label="sky" left="1" top="2" width="3" height="4" rle="12"/>
      <points label="nose" points="5,5"/><tag label="sunny"/></image></annotations>"""
    write(tmp_path, {"annotations.xml": xml}, ["Train/a.jpg", "Validation/a.jpg"])
    boxes = {
        "flag": TILTED,
        "pond": (40, 20, 20, 60),
        "tent": (10, 70, 40, 25),
        "sky": (1, 2, 3, 4),
    }
    assert_reads(tmp_path, [("a.jpg", box, label) for label, box in boxes.items()])
    index = open_index(find_source(tmp_path))
    assert index.split("val") and Path(index.pictures[0]).parent.name == "Validation"
    assert index.report.counts["shapes that give no box: dropped"] == 2


def test_label_studios_shapes_and_annotations(tmp_path):
    values = [
        percents((50, 20, 40, 20)) | {"rotation": 30, "text": ["a flag", "a banner"]},
        {"x": 25, "y": 50, "radiusX": 15, "radiusY": 10, "text": ["a pond"]},
        {"points": [[5, 70], [25, 80], [10, 95]], "text": ["a tent"]},
        {"x": 5, "y": 5, "width": 0.3, "text": ["a key point"]},
    ]
    result = [{"id": i, "from_name": "t", "value": v, **ORIGINAL} for i, v in enumerate(values)]
    result += [{"id": "all", "from_name": "t", "value": {"text": ["a day out"]}}, {"from_id": 1}]
    annotations = [{"result": result}, {"result": result}, {"result": [None], "was_cancelled": 1}]
    tasks = [
        {"annotations": [], "data": {"image": "b.jpg"}},
        {"annotations": annotations, "data": {"image": "https://host.invalid/x/a.jpg?key=1"}},
    ]
    turned = (40, 20, 44.64, 37.32)
    boxes = {"a flag": turned, "a banner": turned, "a pond": (20, 40, 60, 20)}
    expected = [("a.jpg", box, t) for t, box in (boxes | {"a tent": (10, 70, 40, 25)}).items()]
    assert_reads(write(tmp_path, {"export.json": json.dumps(tasks)}), expected)


@pytest.mark.parametrize(
    "address",
    [
        "/data/a.jpg?d=/home/me/photos",
        "https://host.invalid/a.jpg?d=7",
        "/tasks/1/resolve/?fileuri=s3://bucket/a.jpg",
        "/tasks/1/presign/?fileuri=" + base64.urlsafe_b64encode(b"s3://bucket/a.jpg").decode(),
    ],
)
def test_label_studios_addresses(address, tmp_path):
    (task,) = flat_tasks(DOG, "caption")
    assert_reads(write(tmp_path, {"a.json": json.dumps([task | {"image": address}])}), each(DOG))


def test_label_studios_percents_outlast_a_size_of_one_pixel(tmp_path):
    (task,) = flat_tasks(DOG, "caption")
    task["bbox"][0] |= {"original_width": 1, "original_height": 1}
    assert_reads(write(tmp_path, {"a.json": json.dumps([task])}), each(DOG))


def test_json_min_never_guesses_which_box_a_text_is_of(tmp_path):
    two = [*DOG["a.jpg"], ((5, 5, 9, 9), "a cat")]
    tasks = flat_tasks({"a.jpg": two, "b.jpg": two}, "caption")
    tasks[0]["caption"][1] = percents((5, 5, 9, 9)) | {"text": ["a cat", "a pet"]}
    tasks[1]["caption"] = "a cat"
    write(tmp_path, {"min.json": json.dumps(tasks)}, ["a.jpg", "b.jpg"])
    assert_reads(tmp_path, each({"a.jpg": [*two, ((5, 5, 9, 9), "a pet")]}))
    assert "cannot be paired" in open_index(find_source(tmp_path)).summary()


def test_labelmes_and_vias_shapes(tmp_path):
    shapes = [
        {"label": "a sun", "shape_type": "circle", "points": [[95, 25], [104, 37]]},
        {"label": "x", "description": "a tent", "points": [[10, 70], [50, 80], [20, 95]]},
        {"label": "a nose", "shape_type": "point", "points": [[5, 5]]},
    ]
    expected = [("a.jpg", (80, 10, 30, 30), "a sun"), ("a.jpg", (10, 70, 40, 25), "a tent")]
    renamed = json.dumps({"shapes": shapes, "imagePath": "IMG_1.jpg"})
    assert_reads(write(tmp_path / "me", {"images/a.json": renamed}), expected)

    shapes = {
        "a sun": {"name": "circle", "cx": 95, "cy": 25, "r": 15},
        "a tent": {"name": "polygon", "all_points_x": [10, 50, 20], "all_points_y": [70, 80, 95]},
        "a pond": {"name": "ellipse", "cx": 50, "cy": 50, "rx": 30, "ry": 10, "theta": np.pi / 2},
    }
    regions = {
        t: {"shape_attributes": s, "region_attributes": {"name": t}} for t, s in shapes.items()
    }
    first_version = json.dumps({"a.jpg9": {"filename": "a.jpg", "regions": regions}})
    expected.append(("a.jpg", (40, 20, 20, 60), "a pond"))
    assert_reads(write(tmp_path / "via", {"via.json": first_version}), expected)


def test_labelme_says_that_embedded_pictures_are_not_read(tmp_path):
    content = {"shapes": [{"label": "x", "points": [[1, 1], [9, 9]]}], "imagePath": "b.jpg"}
    write_json(tmp_path / "b.json", content | {"imageData": "/9j/"})
    assert "imageData are not read" in open_index(find_source(tmp_path)).summary()


def one_annotation(folder, annotation, image=None):
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", **SIZE, **(image or {})}],
        "annotations": [{"image_id": 1, "bbox": [20, 10, 60, 40], "category_id": 7} | annotation],
        "categories": [{"id": 7, "name": "object"}],
    }
    return write(folder, {"labels.json": json.dumps(content)})


@pytest.mark.parametrize(
    ("annotation", "box", "captions"),
    [
        ({"captions": ["a dog", "a pup"]}, None, ["a dog", "a pup"]),
        ({"sentences": [{"raw": "A dog.", "sent_id": 4}]}, None, ["A dog."]),
        ({"attributes": [{"name": "text", "value": "a dog"}]}, None, ["a dog"]),
        ({"blurb": "a dog", "colour": "brown", "segmentation": {"counts": "a b"}}, None, ["a dog"]),
        ({"bbox": [50, 20, 40, 20], "attributes": {"rotation": 30, "text": "x"}}, TILTED, ["x"]),
        ({"bbox": [20, 10, 80, 50], "bbox_mode": 0, "text": "x"}, None, ["x"]),
        ({"bbox": [20, 10, 80, 50], "segmentation": [[20, 10, 80, 50]], "text": "x"}, None, ["x"]),
        ({"segmentation": [[20, 10, 80, 50]], "text": "x"}, None, ["x"]),
        ({"bbox": [20, 10, 80, 50], "area": 2400, "text": "x"}, None, ["x"]),
        ({"bbox": {"w": 60, "h": 40, "cx": 50, "y": 10, "x": 20}, "text": "x"}, None, ["x"]),
        ({"caption": "", "phrase": " ", "attributes": {"caption": "a dog"}}, None, ["a dog"]),
        ({"caption": None, "text": "a dog"}, None, ["a dog"]),
    ],
)
def test_coco_as_it_is_found(annotation, box, captions, tmp_path):
    expected = [("a.jpg", box or (20, 10, 60, 40), caption) for caption in captions]
    assert_reads(one_annotation(tmp_path, annotation), expected)


def test_cvats_masks_are_no_crowds_and_are_not_turned_twice(tmp_path):
    attributes = {"text": "a brown dog", "occluded": False, "rotation": 30}
    mask = {"iscrowd": 1, "segmentation": {"counts": [9, 9]}, "attributes": attributes}
    assert_reads(one_annotation(tmp_path, mask), each(DOG))


def test_a_regions_own_text_prevails_over_its_images_sentence(tmp_path):
    annotation = {"phrase": "a brown dog", "tokens_positive": []}
    assert_reads(one_annotation(tmp_path, annotation, {"caption": "a day out"}), each(DOG))


@pytest.mark.parametrize(("name", "caption"), [("refcocog", "a dog runs"), ("flickr", "a dog")])
def test_mdetr_has_its_captions_with_the_images(name, caption, tmp_path):
    image = {"caption": "a dog runs", "dataset_name": name}
    assert read(one_annotation(tmp_path, {"tokens_positive": [[0, 5]]}, image))[0][2] == caption


def test_a_choice_of_fields_is_the_users_and_the_index_follows_it(tmp_path):
    one_annotation(tmp_path, {"en": "a dog", "attributes": {"de": "ein Hund"}})
    with pytest.raises(DenseCapError, match=r"several fields.*'de'.*'en'.*--caption-field"):
        read(tmp_path)
    for field, caption in {
        "EN": "a dog",
        "attributes.de": "ein Hund",
        "category": "object",
    }.items():
        assert read(tmp_path, caption_field=field)[0][2] == caption
    with pytest.raises(DenseCapError, match=r"no field could.*'category'.*--caption-field"):
        read(one_annotation(tmp_path, {}, {"caption": "of the whole picture"}))


def test_a_few_remarks_are_not_taken_for_the_captions(tmp_path):
    rows = [["a.jpg", 1, 2, 3, 4, label, ""] for label in ("dog", "cat") * 3]
    rows[0][-1], rows[1][-1] = "check this one", "too dark here"
    write(tmp_path, {"a.csv": table([["file", *"xywh", "label", "remark"], *rows])})
    with pytest.raises(DenseCapError, match=r"several fields.*'label'.*'remark'"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("x1,y1,x2,y2,x3,y3,x4,y4", "20,10,80,12,78,50,22,48"),
        ("x1,y1,w,h", "20,10,60,40"),
        ("width,height,x,y,box_width,box_height", "200,100,20,10,60,40"),
        ("width,height,x_center,y_center,w,h", "200,100,50,30,60,40"),
    ],
)
def test_the_columns_of_a_box(columns, cells, tmp_path):
    text = f"id,image_url,{columns},text\n7,https://host.invalid/a.jpg,{cells},a brown dog"
    assert_reads(write(tmp_path, {"a.csv": text}), each(DOG))


def test_a_boxs_own_size_beside_its_corners_is_not_the_pictures(tmp_path):
    write(tmp_path, {"a.csv": "file,x1,y1,x2,y2,width,height,text\na.jpg,20,10,80,40,60,30,a dog"})
    (image,) = open_index(find_source(tmp_path)).images
    assert (image.width, image.height) == (WIDTH, HEIGHT)


def test_the_summary_names_an_unknown_split_and_a_second_text(tmp_path):
    write(tmp_path, {"a.csv": "file,x,y,w,h,caption,phrase,split\na.jpg,1,2,3,4,a,b,holdout"})
    summary = open_index(find_source(tmp_path)).summary()
    assert "a.jpg: holdout" in summary and "Any of 'caption', 'phrase'" in summary


def test_tabs_without_a_header_give_the_translation(tmp_path):
    write_picture(tmp_path / "vg-train.images/7.jpg")
    (tmp_path / "vg-train.txt").write_text('7\t1\t2\t3\t4\t"Hope\t"आशा\n7\t1\t2\t3\t5\tend"\tअंत"\n')
    assert [row[2] for row in read(tmp_path)] == ['"आशा', 'अंत"']
    assert [row[2] for row in read(tmp_path, caption_field="english")] == ['"Hope', 'end"']


def test_captions_that_look_like_formulas_come_back_unchanged(tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("'=+-@a", k=rng.randint(1, 4))) for _ in range(200)]
    assert not any(escape_cell(text)[0] in "=+-@" for text in texts)
    assert (escape_cell("=1"), escape_cell("'tis"), unescape_cell("-5")) == ("'=1", "'tis", "-5")
    rows = [["a.jpg", 1, 2, 3, 4, escape_cell(text), 0.5] for text in texts]
    header = ["file_name", "x", "y", "width", "height", "caption", "score"]
    assert [row[2] for row in read(write(tmp_path, {"a.csv": table([header, *rows])}))] == texts


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotations>&e;</annotations>', "XML entities"),
        ("a.xml", "<annotations><image", "not valid XML"),
        ("a.xml", "<dataset/>", "starts with <dataset>"),
        ("a.xml", "<annotations><track/></annotations>", "tracks of a video"),
        ("a.json", "<html>", "XML or a web page"),
        ("a.json", '{"boxes": [], "what": 1}', "its keys are 'boxes', 'what'"),
        ("a.jsonl", '{"a": 1}\n{"a": 2}', "no regions in a known layout"),
        ("a.jsonl", '{"image": "a.jpg", "suffix": "a<loc_1><loc_2>"}', "not groups of 4"),
        ("a.jsonl", '{"file_name": "a", "objects": {"bbox": [[1]], "text": [1, 2]}}', "but 2 in"),
        ("a.csv", "photo,links,oben,text\na.jpg,1,2,x", "columns 'photo, links, oben, text'"),
        ("a.csv", "a.jpg,1,2,3,4,dog", "no header row"),
        ("a.csv", "bild,l,o,r,u,en,de\n7,1,2,3,4,a dog,ein Hund", "columns 'bild, l, o"),
        ("a.txt", "0 0.5 0.5 0.25 0.25", "YOLO's layout"),
        ("a.xml", "<annotation><object><nobndbox/></object></annotation>", "folder Sentences"),
        ("a.arrow", "", "to_parquet"),
        ("refs(unc).p", "", "no boxes. Put instances.json"),
        ("a.csv", "file,x,y,w,h,text\na.jpg,1,2,3,4," + "x" * 5001, "the limit is 5,000"),
        ("a.csv", "file,x,y,w,h,text\n" + "a.jpg,1,2,3,4,x\n" * 10_001, "the limit is 10,000"),
    ],
    ids=range(18),
)
def test_messages_name_the_true_cause(name, text, message, tmp_path):
    with pytest.raises(DenseCapError, match=f"{re.escape(name)}.*{message}"):
        read(write(tmp_path, {name: text}))


def test_the_reference_cases():
    for case in sorted(path.parent for path in reference("cases").glob("*/expected.json")):
        rows = read_json(case / "expected.json")
        expected = sorted((row["file_name"], row["caption"], row["bbox"]) for row in rows)
        if case.name == "exif_half_turn":  # We turn quay.jpg, of 120 x 200, and its boxes with it.
            for _, _, box in expected[:2]:
                box[:2] = 120 - box[0] - box[2], 200 - box[1] - box[3]
        found = sorted((str(p.relative_to(case.resolve())), t, box) for p, box, t in read(case))
        assert [row[:2] for row in found] == [row[:2] for row in expected], case
        np.testing.assert_allclose([r[2] for r in found], [r[2] for r in expected], atol=0.01)


def test_more_reference_cases():
    others = ("gif_", "media_", "photo_", "video_")
    for case in reference("more-cases").glob("*/"):
        if not case.name.startswith(others):
            # Like Hindi's, the Hausa table gives its translation unless English is asked for.
            found = read(case, caption_field="english" if "hausa" in case.name else None)
            found = sorted((path.name, text, box) for path, box, text in found)
            rows = read_json(case / "expected.json")
            expected = sorted((Path(r["file_name"]).name, r["caption"], r["bbox"]) for r in rows)
            assert [row[:2] for row in found] == [row[:2] for row in expected], case
            np.testing.assert_allclose([r[2] for r in found], [r[2] for r in expected], atol=0.25)


def test_a_list_of_boxes_is_labels_only_when_it_is_named(tmp_path):
    rows = [{"file_name": n, "bbox": box, "caption": t, "score": 1} for n, box, t in each(DOG)]
    file = write_json(write(tmp_path, {}) / "found.json", rows)
    assert_reads(file, each(DOG))
    with pytest.raises(DenseCapError, match="may be a model's predictions"):
        read(tmp_path)
    pictures = [{"file_name": "b.jpg", "error": "unreadable"}, {"file_name": "a.jpg"}]
    pictures[1]["regions"] = [{"bbox": box, "caption": text} for box, text in DOG["a.jpg"]]
    assert_reads(write(tmp_path, {"found.jsonl": lines(pictures)}) / "found.jsonl", each(DOG))
