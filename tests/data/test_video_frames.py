"""Files from `predict` that say which frame of an animation a region is in."""

import pytest
from data.writers import opened, read
from helpers import read_json, run, write_json, write_picture
from PIL import Image

from densecap_d2.evaluation.predictions import read_predictions


@pytest.fixture
def gif(tmp_path):
    first, *others = (Image.open(write_picture(tmp_path / f"{i}.png", seed=i)) for i in range(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others)
    return tmp_path / "a.gif"


def test_only_the_first_frame_gives_labels_and_each_frame_gets_its_own_boxes(gif, model_file):
    files = {kind: gif.with_suffix(f".{kind}") for kind in ("json", "jsonl", "csv")}
    flags = [part for kind, file in files.items() for part in (f"--{kind}", file)]
    run("predict", gif, "--model", model_file, "--top-k", 2, *flags)
    found = read_json(files["json"])
    assert {entry["frame"] for entry in found} == {0, 1, 2}
    first = [pytest.approx(entry["bbox"], abs=0.01) for entry in found if not entry["frame"]]
    for kind, file in files.items():
        assert [box for _, box, _ in read(file)] == first
        assert "2  frames after a video's first: dropped" in opened(file).summary()
        (image,) = opened(file).images
        scored, _ = read_predictions(file, [image], image.split, {image.id: str(gif)})
        assert len(scored[image.id].boxes) == len(first)
        run("convert", file, "--to", "coco", "--output", output := gif.parent / kind)
        assert [box for _, box, _ in read(output)] == first

        run("predict", gif, "--model", model_file, "--boxes", file, "--json", output / "again.json")
        assert [(e["frame"], e["bbox"]) for e in read_json(output / "again.json")] == [
            (e["frame"], pytest.approx(e["bbox"], abs=0.01)) for e in found
        ]


def test_a_box_without_a_frame_is_in_all_and_a_still_picture_has_no_frames(gif, model_file):
    boxes = [
        {"file_name": "a.gif", "bbox": [1, 10, 30, 30]},
        {"file_name": "a.gif", "bbox": [2, 10, 30, 30], "frame": 1},
        {"file_name": "1.png", "bbox": [3, 10, 30, 30], "frame": 7},
    ]
    file, output = write_json(gif.with_name("boxes.json"), boxes), gif.with_name("found.json")
    inputs = gif, gif.with_name("1.png")
    run("predict", *inputs, "--model", model_file, "--boxes", file, "--json", output)
    found = [(entry.get("frame"), entry["bbox"][0]) for entry in read_json(output)]
    assert found == [(0, 1), (1, 1), (1, 2), (2, 1), (None, 3)]


def test_a_spreadsheets_frame_counts_but_not_that_of_a_picture_cut_from_a_video(gif):
    rows = "a.gif;1;9;30;30;a dog;0,0", "a.gif;2;9;30;30;a cat;1,0", "1.png;3;9;30;30;a cow;7"
    table = gif.with_name("labels.csv")
    table.write_text("\n".join(["file_name;x;y;width;height;caption;Frame", *rows]))
    assert [caption for _, _, caption in read(table)] == ["a dog", "a cow"]
