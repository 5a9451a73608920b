"""Datasets that come in many files, and rows or shapes that must not spoil the rest."""

import json
from pathlib import Path

import pytest
from data.writers import (
    DOG,
    ORIGINAL,
    WRITERS,
    assert_reads,
    each,
    label_studio,
    lines,
    odvg,
    opened,
    percents,
    read,
    voc,
    write,
)

from densecap_d2 import DenseCapError
from densecap_d2.data.formats.reading import BAD_ROWS

THREE = {
    "a.jpg": [*DOG["a.jpg"], ((5, 5, 9, 9), "a grey cat")],
    "b.jpg": [((2, 4, 6, 8), "a tall mast")],
    "c.jpg": [((4, 6, 8, 10), "a red train")],
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_for_each_picture_is_one_dataset(writer, tmp_path):
    for stem, (name, found) in zip(("a", "b", "c_train"), THREE.items(), strict=True):
        ((file, text),) = writer({name: found}).items()
        write(tmp_path, {f"labels/{stem}{Path(file).suffix}": text}, [name])
    assert_reads(tmp_path, each(THREE))


def test_label_studios_storage_has_a_numbered_file_for_each_annotation(tmp_path):
    for number, task in enumerate(json.loads(*label_studio(THREE).values())):
        annotation = task["annotations"][0] | {"task": {"data": task["data"]}}
        write(tmp_path, {f"target/{number}": json.dumps(annotation if number else task)}, THREE)
    (tmp_path / "target/7").write_text('{"result": [{"value": {')
    assert_reads(tmp_path, each(THREE))
    assert "target/7 is not valid JSON" in opened(tmp_path).report.examples[BAD_ROWS][0]


@pytest.mark.parametrize(
    ("data", "places"),
    [
        ({"pages": ["a.jpg", "b.jpg"]}, [{"item_index": 0}, {"item_index": 1}]),
        ({"left": "a.jpg", "right": "b.jpg"}, [{"to_name": "left"}, {"to_name": "right"}]),
    ],
)
def test_a_task_may_have_several_pictures(data, places, tmp_path):
    value = percents((20, 10, 60, 40)) | {"text": ["a brown dog"]}
    result = [{"value": value, **ORIGINAL, **place} for place in places]
    write(
        tmp_path,
        {"a.json": json.dumps([{"data": data, "annotations": [{"result": result}]}])},
        THREE,
    )
    assert_reads(tmp_path, each(DOG | {"b.jpg": DOG["a.jpg"]}))


def test_every_shape_of_label_studios_that_is_not_read_is_reported(tmp_path):
    (task,) = json.loads(*label_studio(DOG).values())
    values = [{"vertices": [{"x": 1, "y": 2}]}, {"imageDataURL": "data:"}, {"spline": [1]}]
    task["annotations"][0]["result"] += [{"value": value, **ORIGINAL} for value in values]
    assert_reads(write(tmp_path, {"a.json": json.dumps([task])}), each(DOG))
    assert [e.split(": ")[1] for e in opened(tmp_path).report.examples.popitem()[1]] == [
        "a vector",
        "a bitmask",
        "a shape of an unknown kind",
    ]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_box_that_is_no_number_costs_only_itself(writer, tmp_path):
    marked = THREE | {"c.jpg": [((4, 77, 8, 10), "a red train")]}
    files = writer(marked)
    for number in ("<loc_770>", "<loc0788>", "82.0", "77"):  # The y of that box, in each layout.
        spoilt = "" if number.startswith("<") else "null"
        files = {name: text.replace(number, spoilt) for name, text in files.items()}
    assert_reads(write(tmp_path, files, THREE), each(THREE)[:-1])
    assert opened(tmp_path).report.counts[BAD_ROWS] == 1


@pytest.mark.parametrize(
    "bad", ["a.jpg,1,2,3,4,one, two", 'a.jpg,1,2,3,4,"open', "a.jpg,1,2,3,4," + "x" * 5001]
)
def test_a_broken_line_of_a_table_is_dropped(bad, tmp_path):
    write(tmp_path, {"a.csv": f'file,x,y,w,h,text\n{bad}\na.jpg,20,10,60,40,"a brown dog"\n'})
    assert_reads(tmp_path, each(DOG))
    assert opened(tmp_path).report.counts == {BAD_ROWS: 1}


@pytest.mark.parametrize("place", range(4))
def test_a_broken_line_of_json_lines_is_dropped(place, tmp_path):
    rows = next(iter(odvg(THREE).values())).splitlines()
    rows.insert(place, '{"filename": "cut')
    assert_reads(write(tmp_path, {"a.jsonl": "\n".join(rows)}, THREE), each(THREE))
    assert f"line {place + 1}:" in opened(tmp_path).report.examples[BAD_ROWS][0]


def test_labels_that_are_mostly_bad_are_refused_with_the_first_cause(tmp_path):
    rows = ["file,x,y,w,h,text", "a.jpg,1,2,3,4,a dog", *["a.jpg,1,2,wide,4,a dog"] * 3]
    with pytest.raises(
        DenseCapError, match=r"a\.csv, line 3: 'wide' is not a number.* In all, 3 rows"
    ):
        read(write(tmp_path, {"a.csv": "\n".join(rows)}))


def test_corners_in_hugging_faces_objects_are_not_read_as_sizes(tmp_path):
    objects = {"bbox": [[100, 50, 180, 90], [120, 40, 190, 95]], "caption": ["a dog", "a cat"]}
    write(tmp_path, {"metadata.jsonl": lines([{"file_name": "a.jpg", "objects": objects}])})
    assert "look like corners" in opened(tmp_path).refusal
    objects["area"] = [80 * 40, 70 * 55]
    write(tmp_path, {"metadata.jsonl": lines([{"file_name": "a.jpg", "objects": objects}])})
    assert [box for _, box, _ in read(tmp_path)] == [[100, 50, 80, 40], [120, 40, 70, 55]]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_nan_spoils_only_a_row_that_needs_the_value(name, tmp_path):
    nan, dog = float("nan"), {"x": 20, "y": 10, "width": 60, "height": 40, "phrase": "a brown dog"}
    regions = [dog | {"caption": nan}, dog | {"x": nan}]
    entry = {"id": "a", "coco_id": nan, "regions": regions}
    write(tmp_path, {name: lines([entry if name == "a.jsonl" else [entry]])})
    assert_reads(tmp_path, each(DOG))
    assert opened(tmp_path).report.counts == {BAD_ROWS: 1}


def test_a_line_that_is_not_utf8_spoils_no_other(tmp_path):
    (line,) = odvg(DOG).values()
    text = line + line.replace("dog", "café")
    (write(tmp_path, {}) / "a.jsonl").write_text(text, "cp1252")
    assert_reads(tmp_path, each(DOG))
    assert "line 2: its text is not UTF-8" in opened(tmp_path).summary()


@pytest.mark.parametrize("stale", ["b.jpg", "IMG_1.JPG"])
def test_a_renamed_file_labels_the_picture_with_its_own_name(stale, tmp_path):
    files = {name: text.replace("a.jpg", stale) for name, text in voc(THREE).items()}
    assert_reads(write(tmp_path, files, THREE), each(THREE))
    assert f"a.xml names {stale}" in opened(tmp_path).summary()
