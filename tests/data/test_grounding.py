"""The grounding files of vision-language models."""

import json

import pytest
from data.writers import DOG, assert_reads, each, lines, opened, qwen_entries, read, write
from helpers import write_json, write_picture

from densecap_d2 import DenseCapError
from densecap_d2.evaluation.florence import read_florence_rows

BOX, OTHER = (20, 10, 60, 40), (100, 50, 100, 50)
TRIANGLE = "<loc_100><loc_100><loc_400><loc_300><loc_200><loc_500>"


@pytest.mark.parametrize(
    ("prefix", "suffix", "boxes"),
    [
        ("<OD>", "a dog<loc_500><loc_500><loc_1000><loc_1000>", [OTHER]),
        ("", f"a dog<poly>{TRIANGLE}</poly><poly>{TRIANGLE}</poly>", [BOX, BOX]),
        ("", f"a dog<loc_500><loc_500><loc_1000><loc_1000><poly>{TRIANGLE}</poly>", [OTHER, BOX]),
        ("<REFERRING_EXPRESSION_SEGMENTATION>a dog", f"{TRIANGLE}<loc_150><loc_150>", [BOX]),
        ("<REGION_TO_DESCRIPTION><loc_100><loc_100><loc_400><loc_500>", "a dog", [BOX]),
        ("segment", "<loc0102><loc0102><loc0512><loc0409><seg001><seg127> a dog<eos>", [BOX]),
        ("segment a dog\n", "<loc0102><loc0102><loc0512><loc0409><seg001>", [BOX]),
        ("caption <loc0512><loc0512><loc1024><loc1024>", "a dog", [OTHER]),
    ],
)
def test_location_tokens(prefix, suffix, boxes, tmp_path):
    write(tmp_path, {"a.jsonl": lines([{"image": "a.jpg", "prefix": prefix, "suffix": suffix}])})
    assert_reads(tmp_path, [("a.jpg", box, "a dog") for box in boxes])


def test_qwens_thousandths_are_told_by_where_the_boxes_fit(tmp_path):
    write_json(write(tmp_path, {}) / "a.json", qwen_entries(DOG, (5, 10)))
    assert_reads(tmp_path, each(DOG))
    assert "read as thousandths" in opened(tmp_path).summary()


def test_where_qwens_unit_is_in_doubt_the_message_gives_a_way_that_works(tmp_path):
    write_picture(tmp_path / "a.jpg", (1200, 900))
    (entry,) = qwen_entries(DOG)
    write_json(tmp_path / "a.json", [entry])
    with pytest.raises(DenseCapError, match=r"a\.json.*both as pixels.*bbox_type"):
        read(tmp_path)
    for unit, box in (("real", BOX), ("norm1000", (24, 9, 72, 36))):
        write_json(tmp_path / "a.json", [entry | {"bbox_type": unit}])
        assert_reads(tmp_path, [("a.jpg", box, "a brown dog")])


def test_qwens_phrase_may_be_in_the_question(tmp_path):
    question = [{"image": "a.jpg"}, {"text": "Locate a brown dog in this image and give its box."}]
    answer = '[{"bbox_2d": [20, 10, 80, 50]}, {"point_2d": [1, 2]}]'
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    assert_reads(write(tmp_path, {"a.jsonl": lines([{"messages": turns}])}), each(DOG))
    assert opened(tmp_path).report.counts == {"shapes that give no box: dropped": 1}


@pytest.mark.parametrize(
    ("turns", "refs", "phrases"),
    [
        (["Find <ref-object>", "<bbox><bbox>"], ["x"], "xx"),
        (["Look", "<ref-object><bbox><bbox><ref-object><bbox>"], ["x", "y"], "xxy"),
        (["<bbox>", "<ref-object>", "<bbox><bbox>", "<ref-object>"], ["x", "y"], "xyy"),
        (["Describe <bbox>", "x", "And <bbox>", "y"], [], "xy"),
    ],
)
def test_swifts_marks_pair_refs_with_boxes(turns, refs, phrases, tmp_path):
    messages = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
    objects = {"ref": refs, "bbox": [[0.1, 0.1, 0.4, 0.5]] * len(phrases), "bbox_type": "norm1"}
    objects["image_id"] = [1] * len(phrases)
    entry = {"messages": messages, "images": ["b.jpg", "a.jpg"], "objects": objects}
    write(tmp_path, {"a.json": json.dumps([entry])}, ["a.jpg", "b.jpg"])
    assert_reads(tmp_path, [("a.jpg", BOX, phrase) for phrase in phrases])


def test_qwens_answer_may_be_a_suffix_and_a_shape_may_have_attributes(tmp_path):
    shapes = [
        {"bbox_2d": [20, 10, 80, 50], "label": "dog", "attributes": {"caption": "a dog"}},
        {"bbox_2d": [100, 50, 200, 100], "label": "a cat"},
    ]
    entry = {"image": "a.jpg", "prefix": "Find all", "suffix": json.dumps({"found": shapes})}
    write(tmp_path, {"a.jsonl": lines([entry])})
    assert_reads(tmp_path, [("a.jpg", BOX, "a dog"), ("a.jpg", OTHER, "a cat")])


@pytest.mark.parametrize(
    "result",
    [
        {"<OD>": "a dog<loc_1><loc_2><loc_3><loc_4>"},
        {"all": [{"bboxes": [BOX], "labels": ["a dog"]}]},
    ],
)
def test_florences_results_may_be_raw_or_in_a_list(result, tmp_path):
    rows = read_florence_rows(write_json(tmp_path / "results.json", {"a.jpg": result}))
    assert [row.caption for row in rows] == ["a dog"]


FLORENCE = "<loc_100><loc_100><loc_400><loc_500>", "<loc_500><loc_500><loc_1000><loc_1000>"
PALIGEMMA = "<loc0102><loc0102><loc0512><loc0409>", "<loc0512><loc0512><loc1024><loc1024>"


@pytest.mark.parametrize(
    ("tokens", "answer", "left_over"),
    [
        (FLORENCE, "a kettle{}two mugs{}.", None),
        (FLORENCE, "<s>{}a kettle{}two mugs</s>", None),
        (FLORENCE, "a kettle{}two mugs{}a spo", "a spo"),
        (FLORENCE, "... {}a kettle{}two mugs", None),
        (PALIGEMMA, "{} a kettle ; {} two mugs", None),
        (PALIGEMMA, "a kettle {} ; two mugs {} ; a spo", "a spo"),
        (PALIGEMMA, "a kettle {} ; two mugs {}<eos>", None),
        (PALIGEMMA, "a kettle {} ; two mugs {}.", None),
        (PALIGEMMA, "I see {} a kettle ; {} two mugs", "I see"),
    ],
)
def test_an_answer_may_be_in_either_order_and_loses_no_text_in_silence(
    tokens, answer, left_over, tmp_path, caplog
):
    write(tmp_path, {"a.jsonl": lines([{"image": "a.jpg", "suffix": answer.format(*tokens)}])})
    assert_reads(tmp_path, [("a.jpg", BOX, "a kettle"), ("a.jpg", OTHER, "two mugs")])
    reported = [f"a.jsonl, line 1: {left_over!r}"] if left_over else []
    assert [
        e for examples in opened(tmp_path).report.examples.values() for e in examples
    ] == reported

    rows = list(read_florence_rows(tmp_path / "a.jsonl"))
    assert [(row.caption, round(row.box[0], 1)) for row in rows] == [
        ("a kettle", 0.1),
        ("two mugs", 0.5),
    ]
    assert (f"such as {left_over!r}" in caplog.text) == bool(left_over) == ("no box" in caplog.text)


def test_scoring_warns_of_an_answer_that_has_no_box_at_all(tmp_path, caplog):
    file = write_json(tmp_path / "results.json", {"a.jpg": {"<OD>": "a dog"}})
    assert not list(read_florence_rows(file)) and "such as 'a dog'" in caplog.text
