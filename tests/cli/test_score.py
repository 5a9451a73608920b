import json
import math
import random
from contextlib import suppress

import pytest
from helpers import read_json, reference, refusal, run, write_dataset, write_json, write_picture
from PIL import Image

from densecap_d2 import DenseCapError, DenseCapEvaluator, register_densecap_dataset
from densecap_d2.data.records import Entry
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


def test_the_formats_of_other_projects_come_back_to_original_pixels(dataset):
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
    smaller = formats[-1]["results"][0] | {"boxes": [[6, 11, 25, 20]]}
    formats += [
        {"opt": {"image_size": 180}, "results": [smaller]},
        {"./photos/7.jpg": [{"box": [11, 21, 61, 61], "score": 0.5, "cap": "a car"}]},
    ]
    files = [write_json(dataset / f"{i}.json", content) for i, content in enumerate(formats)]
    files += [dataset / "p.jsonl", dataset / "p.csv"]
    lines = [{"file_name": "7.jpg", "regions": formats[0]}, {"file_name": "8.jpg", "error": "cut"}]
    files[-2].write_text("\n".join(map(json.dumps, lines)))
    files[-1].write_text("file_name,x,y,width,height,caption,score\n7.jpg,11,21,50,40,a car,0.5")
    for file in files:
        found, _ = read_predictions(file, images, "val")
        assert found[7].boxes.tolist() == [[11, 21, 61, 61]] and found[7].captions == ["a car"]


CAR = {"bboxes": [[36, 24, 180, 120]], "labels": ["a car"]}
OUTLINE = [36, 24, 180, 24, 180, 120, 36, 120]


@pytest.mark.parametrize(
    "content",
    [
        {"7.jpg": {"<DENSE_REGION_CAPTION>": CAR}},
        {"7.jpg": CAR},
        [{"file_name": "7.jpg", "<DENSE_REGION_CAPTION>": CAR}],
        [{"image_id": 7, "result": {"<OD>": CAR | {"scores": [0.5]}}}],
        {"7.jpg": {"<OCR_WITH_REGION>": {"quad_boxes": [OUTLINE], "labels": ["</s>a car"]}}},
        {"7.jpg": {"bboxes": [], "polygons": [[OUTLINE]], "polygons_labels": ["a car"]}},
        [{"image": "7.jpg", "suffix": "a car<loc_100><loc_100><loc_500><loc_500>"}],
    ],
)
def test_florence_2s_results(content, tmp_path):
    images = [Entry(7, "7.jpg", 360, 240, None, "val", 0, 0)]
    found, _ = read_predictions(write_json(tmp_path / "p.json", content), images, "val")
    assert found[7].boxes.round().tolist() == [[36, 24, 180, 120]]
    assert found[7].captions == ["a car"]


def test_florence_2_is_scored_in_file_order(dataset):
    results = {
        f"{i}.jpg": {
            "bboxes": [[x, y, x + w, y + h] for x, y, w, h, _ in rows],
            "labels": [row[4] for row in rows],
        }
        for i, rows in REGIONS.items()
    }
    values = scored(dataset, results)
    assert values["mAP"] == 99 and values["settings"] == {"ranking": "file order"}
    results["1.jpg"]["labels"].pop()
    assert "differ in number" in refusal("score", dataset, write_json(dataset / "p.json", results))


def test_equal_base_names_are_told_apart_by_their_folders(tmp_path):
    images = [
        Entry(i, f"{folder}/1.jpg", 360, 240, None, "val", 0, 0) for i, folder in enumerate("ab", 1)
    ]
    rows = [
        PERFECT[0] | {"file_name": f"/data/{folder}/1.jpg", "caption": folder} for folder in "ab"
    ]
    found, _ = read_predictions(write_json(tmp_path / "p.json", rows), images, "val")
    assert (found[1].captions, found[2].captions) == (["a"], ["b"])


@pytest.mark.parametrize(
    ("labelled", "predicted", "scored"),
    [
        ("2023/1.jpg", ["/me/2024/1.jpg", "/me/2023/1.jpg"], "/me/2023/1.jpg"),
        ("2023/1.jpg", ["2024/1.jpg"], "dataset does not have"),
        ("1.jpg", ["live/1.mov", "live/1.jpg"], "live/1.jpg"),
        ("1.jpg", ["a/1.jpg", "b/1.jpg"], "either could be"),
        ("2023/1.jpg", ["1.png"], "1.png"),
        ("images/1.jpg", ["/me/copies/1.jpg"], "/me/copies/1.jpg"),
        ("/you/trip/1.jpg", ["/me/trip/1.jpg"], "/me/trip/1.jpg"),
    ],
)
def test_a_namesakes_predictions_are_not_scored(labelled, predicted, scored, tmp_path):
    images = [Entry(1, labelled, 360, 240, None, "val", 0, 0)]
    rows = [PERFECT[0] | {"file_name": name, "caption": name} for name in predicted]
    file = write_json(tmp_path / "p.json", rows)
    if scored in predicted:
        assert read_predictions(file, images, "val")[0][1].captions == [scored]
    else:
        with pytest.raises(DenseCapError, match=scored):
            read_predictions(file, images, "val")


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
    assert values["BLEU_1"] == pytest.approx(0.75 * math.exp(1 - 2.5 / 2))
    assert "true boxes" in capsys.readouterr().out and values["CIDEr"] > 0


def test_the_predictions_are_never_overwritten(dataset):
    file = write_json(dataset / "p.json", PERFECT)
    assert "overwritten" in refusal("score", dataset, file, "--json", file)
    assert read_json(file) == PERFECT


def test_no_file_of_the_dataset_is_overwritten_or_moved(dataset):
    file, picture = write_json(dataset / "p.json", PERFECT), write_picture(dataset / "images/1.jpg")
    settings = write_json(dataset / "p.settings.json", {})
    for own in (dataset / "splits.json", dataset / "image_data.json", picture, settings):
        before = own.read_bytes()
        assert "overwritten" in refusal("score", dataset, file, "--json", own)
        refusal("score", dataset / "typo", file, "--json", own)
        assert own.read_bytes() == before


@pytest.mark.parametrize("broken", ["dataset", "predictions"])
def test_a_failure_leaves_no_earlier_score_looking_current(broken, dataset, capsys):
    earlier, folder = scored(dataset, PERFECT), dataset.parent
    bad = dataset / "image_data.json" if broken == "dataset" else folder / "predictions.json"
    good = bad.read_text()
    bad.write_text("[")
    refusal("score", dataset, folder / "predictions.json", "--json", folder / "score.json")
    assert not (folder / "score.json").exists() and "score.json.stale" in capsys.readouterr().err
    assert read_json(folder / "score.json.stale") == earlier
    bad.write_text(good)
    assert scored(dataset, PERFECT) == earlier


def test_the_evaluator_leaves_no_score_of_other_predictions(dataset, monkeypatch):
    def broken(cases, ptb):
        raise DenseCapError("Java is gone.")

    register_densecap_dataset("mine", write_dataset(dataset, REGIONS, split="val"))
    evaluator = DenseCapEvaluator("mine_val", output_dir=dataset / "out")
    evaluator.evaluate()
    assert (dataset / "out/score.json").exists()
    monkeypatch.setattr("densecap_d2.evaluation.scoring.meteor_scores", broken)
    with pytest.raises(DenseCapError, match="Java is gone"):
        evaluator.evaluate()
    assert not (dataset / "out/score.json").exists()


def test_predictions_without_scores_are_ranked_in_file_order(dataset, capsys):
    right = [{key: row[key] for key in ("image_id", "bbox", "caption")} for row in PERFECT]
    wrong = [row | {"bbox": [0, 200, 9, 9]} for row in right]
    assert scored(dataset, right + wrong)["mAP"] == 99
    values = scored(dataset, wrong + right)
    assert values["mAP"] == 49.5 and values["settings"] == {"ranking": "file order"}
    assert "ranked in file order" in capsys.readouterr().err
    mixed = write_json(dataset / "p.json", PERFECT + right)
    assert "only some predictions have a score" in refusal("score", dataset, mixed)


def test_an_id_that_each_split_uses_is_that_of_the_split_that_is_scored(tmp_path):
    for split in ("train", "val"):
        images = [{"id": 1, "file_name": f"{split}.jpg", "width": 360, "height": 240}]
        write_json(tmp_path / f"data/{split}.json", {"images": images, "annotations": PERFECT[:2]})
    assert scored(tmp_path / "data", PERFECT[:2])["mAP"] == 99


def test_fcln_on_a_small_set_names_the_protocol_to_use(dataset, tmp_path, capsys):
    scored(dataset, PERFECT, "--protocol", "fcln")
    assert "Use --protocol plain" in capsys.readouterr().err
    larger = dict.fromkeys(range(1, 16), REGIONS[1])
    write_dataset(dataset, larger, size=(360, 240), split="val", pictures=False)
    scored(dataset, PERFECT, "--protocol", "fcln")
    assert "--protocol plain" not in capsys.readouterr().err


def test_predictions_past_the_limits_are_refused(dataset):
    for rows, limit in (
        (PERFECT[:1] * 10_001, 10_000),
        ([PERFECT[0] | {"caption": "a" * 5001}], 5000),
    ):
        file = write_json(dataset / "p.json", rows)
        assert f"the limit is {limit:,}" in refusal("score", dataset, file)


def test_predictions_of_any_shape_are_read_or_refused_with_a_message(tmp_path):
    rng, images = random.Random(0), [Entry(7, "7.jpg", 360, 240, None, "val", 0, 0)]
    keys = "image_id file_name bbox score caption results opt image_size img_name boxes scores"
    keys = [*keys.split(), "captions", "logprobs", "box", "cap", "regions", "7.jpg"]

    def value(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice([None, 7, 0, "7.jpg", "", [1, 2, 3, 4], [[1, 2, 3, 4]], ["x"], [7]])
        if rng.random() < 0.4:
            return [value(depth - 1) for _ in range(rng.randint(0, 2))]
        return {key: value(depth - 1) for key in rng.sample(keys, rng.randint(0, 4))}

    read = 0
    for _ in range(400):
        content = value(3) if rng.random() < 0.5 else [PERFECT[12] | {rng.choice(keys): value(1)}]
        with suppress(DenseCapError):
            found, _ = read_predictions(write_json(tmp_path / "p.json", content), images, "val")
            assert all(p.boxes.shape == (len(p.captions), 4) for p in found.values())
            read += bool(found)
    assert read > 50


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_predictions_are_checked_against_the_pictures(kind, model_file, tmp_path, capsys):
    data, file = write_dataset(tmp_path / "data", REGIONS, (360, 240)), tmp_path / f"found.{kind}"
    write_json(data / "splits.json", {"val": [1], "train": [2]})
    photos = [write_picture(tmp_path / f"photos/{i}.jpg", (360, 240), seed=i) for i in (1, 2)]
    run("predict", *photos, "--model", model_file, "--top-k", 1, f"--{kind}", file)
    run("score", data, file)
    assert "differ" not in capsys.readouterr().err
    write_picture(data / "images/1.jpg", (360, 240), seed=9)
    run("score", data, file)
    assert "1 pictures that differ from the dataset's" in capsys.readouterr().err
    (data / "images/1.jpg").write_bytes(photos[1].read_bytes())
    message = refusal("score", data, file)
    assert file.name in message and "images/1.jpg as " in message and "photos/2.jpg" in message
