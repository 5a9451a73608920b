import math

import pytest
from helpers import read_json, reference, refusal, run, write_dataset, write_json
from PIL import Image

from densecap_d2.data.prepare import Entry
from densecap_d2.evaluation.predictions import read_predictions

pytestmark = pytest.mark.usefixtures("quick_meteor")

REGIONS = {
    i: [(10 * i, 20, 100, 80, "a red car"), (200, 100, 150, 120, "a tree")] for i in range(1, 9)
}
PERFECT = [
    {"image_id": i, "bbox": box, "score": 0.9, "caption": phrase}
    for i, rows in REGIONS.items()
    for *box, phrase in rows
]


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "data", REGIONS, size=(360, 240), split="val", pictures=False)


def scored(dataset, predictions, *flags):
    file, out = (
        write_json(dataset.parent / "predictions.json", predictions),
        dataset.parent / "score.json",
    )
    run("score", dataset, file, "--json", out, *flags)
    return read_json(out)


def test_a_score_is_labelled(dataset, capsys):
    write_json(dataset.parent / "predictions.settings.json", {"proposals": 300})
    values = scored(dataset, PERFECT, "--protocol", "jivc")
    assert (values["mAP"], values["detection_mAP"], values["mean_METEOR"]) == (99, 99, 1)
    assert "protocol jivc, split val, 8 images, proposals 300" in capsys.readouterr().out


def test_an_image_without_predictions_counts_against_recall(dataset, capsys):
    values = scored(dataset, [*PERFECT[:8], PERFECT[0] | {"image_id": 999}])
    assert values["mAP"] == 50 and values["mAP_interval"][0] < 50 < values["mAP_interval"][1]
    messages = capsys.readouterr().err
    assert "nothing for 4 of 8 images" in messages and "999" in messages
    assert scored(dataset, [])["mAP"] == 0


def test_the_formats_of_densecap_jivc_and_grit_come_back_to_original_pixels(dataset):
    images = [Entry(7, "7.jpg", 360, 240, None, "val", 0, 0)]
    formats = [
        [{"image_id": 7, "bbox": [11, 21, 50, 40], "score": 0.5, "caption": "a car"}],
        [{"image_id": 7, "bbox": [22, 42, 100, 80], "score": 0.5, "object_descriptions": "a car"}],
        {
            "7.jpg": {
                "boxes": [[11, 21, 61, 61]],
                "logprobs": [math.log(0.5)],
                "captions": ["a car"],
            }
        },
        {
            "results": [
                {
                    "img_name": "7.jpg",
                    "boxes": [[21, 41, 100, 80]],
                    "scores": [3],
                    "captions": ["a car"],
                }
            ]
        },
    ]
    for content in formats:
        found, _ = read_predictions(write_json(dataset / "p.json", content), images, "val")
        assert found[7].boxes.tolist() == [[11, 21, 61, 61]] and found[7].captions == ["a car"]


def test_equal_base_names_are_told_apart_by_their_folders(tmp_path):
    images = [
        Entry(i, f"{folder}/1.jpg", 360, 240, None, "val", 0, 0) for i, folder in enumerate("ab", 1)
    ]
    rows = [
        PERFECT[0] | {"file_name": f"/data/{folder}/1.jpg", "caption": folder} for folder in "ab"
    ]
    found, _ = read_predictions(write_json(tmp_path / "p.json", rows), images, "val")
    assert (found[1].captions, found[2].captions) == (["a"], ["b"])


def test_a_real_file_of_densecap():
    file = reference("data/densecap-results/results.json")
    results = read_json(file)["results"]
    images = [Entry(i, r["img_name"], 720, 720, None, "val", 0, 0) for i, r in enumerate(results)]
    found, settings = read_predictions(file, images, "val")
    assert [found[i].captions for i in range(len(results))] == [r["captions"] for r in results]
    assert set(settings) == {"proposals", "proposal NMS", "final NMS"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: {"bbox": [2 * v for v in row["bbox"]]}, "another frame"),
        (lambda row: {"bbox": [v / 360 for v in row["bbox"]]}, "normalised"),
        (lambda row: {"image_id": row["image_id"] + 100}, "dataset does not have"),
        (lambda row: {"score": None}, "entry 1: None is not a number"),
        (lambda row: {"bbox": [1, 2, 3]}, "not a box"),
    ],
)
def test_bad_predictions(dataset, change, message):
    file = write_json(dataset / "bad.json", [row | change(row) for row in PERFECT])
    assert message in refusal("score", dataset, file)


def test_against_gives_a_paired_interval_and_plot_draws(dataset):
    other = write_json(dataset / "other.json", PERFECT[::2])
    against = scored(dataset, PERFECT, "--against", other, "--plot", dataset / "ap.png")["against"]
    assert against["difference"] == 49 and against["difference_interval"] == [49, 49]
    assert Image.open(dataset / "ap.png").width > 1000


def test_true_boxes_are_labelled_and_have_no_map(dataset, capsys):
    values = scored(dataset, [row | {"caption": "a tree"} for row in PERFECT * 2], "--true-boxes")
    assert "mAP" not in values and values["matched"] == 32
    assert values["mean_METEOR"] == pytest.approx(2 / 3)
    assert "true boxes" in capsys.readouterr().out


def test_the_predictions_are_never_overwritten(dataset):
    file = write_json(dataset / "p.json", PERFECT)
    assert "overwritten" in refusal("score", dataset, file, "--json", file)
    assert read_json(file) == PERFECT
