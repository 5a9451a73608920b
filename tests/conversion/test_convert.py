"""`convert`, against our own readers and against the parsers of the layouts' consumers."""

import json
import random
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import pytest
from data.writers import lines, opened, read
from filelock import FileLock
from helpers import read_json, refusal, run, write_dataset, write_json, write_picture
from PIL import Image

from densecap_d2.cli.convert import LAYOUTS
from densecap_d2.conversion import layouts
from densecap_d2.evaluation.florence import read_florence_rows
from densecap_d2.io.pictures import read_picture

# The grid that each layout rounds to, as a fraction of a side.
STEPS = {"florence2": 1 / 1000, "paligemma": 1 / 1024, "qwen": 1 / 1000}
PIECES = [
    *(
        "a",
        "dog",
        "café",
        "犬",
        "42",
        "true",
        "<loc_1>",
        "<loc0001>" * 4,
        "<poly>",
        "</s>",
        "<eos>",
    ),
    *(";", " ; ", '"', "'", "\\", "{", "}", "]", "\n", "\t", "%3B", "%", "&lt;", "<image>", "```"),
    *('"bbox_2d": [1, 2, 3, 4]', '": "', "=", "\u2028", " ", " ", "."),
]
NAMES = [
    "1.jpg",
    "1.png",
    "A.jpg",
    "a.JPG",
    "images/1.jpg",
    "test/1.jpg",
    "é #?+%20&.webp",
    "2.bmp",
]
AWKWARD = ['a sign: "stop"; <loc_1> {x}', "a 50%3B dog", "two\nlines", "42"]
BOXES = [(20, 10, 60, 40), (0, 0, 640, 480), (600, 400, 40, 80), (300.5, 200.25, 50, 20)]


def random_dataset(folder, seed):
    """Write a dataset, and return {(picture's size, split): (corners, captions)}."""
    chance, images, annotations, splits, expected = random.Random(seed), [], [], {}, {}
    for number, name in enumerate(chance.sample(NAMES, chance.randint(1, len(NAMES)))):
        size = chance.randrange(20, 1500, 10) + number, chance.randint(20, 300)
        write_picture(folder / "pictures" / name, size, number)
        image_id = number if seed % 2 else f"no. {number}"
        images.append({"id": image_id, "file_name": f"pictures/{name}"})
        split = chance.choice(["train", "val", "test"])
        splits.setdefault(split, []).append(image_id)
        corners, captions = expected[size, split] = [], []
        for _ in range(chance.randint(not number, 5)):
            (x1, x2), (y1, y2) = (random_span(chance, side) for side in size)
            words = [chance.choice(["dog", "7"]), *chance.choices(PIECES, k=chance.randint(0, 14))]
            chance.shuffle(words)
            corners.append([x1, y1, x2, y2])
            captions.append("".join(words).strip())
            box = [x1, y1, x2 - x1, y2 - y1]
            annotations.append({"image_id": image_id, "bbox": box, "caption": captions[-1]})
    write_json(folder / "labels.json", {"images": images, "annotations": annotations})
    write_json(folder / "splits.json", splits)
    return expected


def random_span(chance, side):
    start = chance.uniform(2, side - 1)
    spans = (0, side), (start, side), (start, start + 0.1), (side - 0.1, side)
    return chance.choice([*spans, *[(start, chance.uniform(start + 0.5, side))] * 4])


def test_the_command_offers_every_layout():
    assert tuple(layouts.LAYOUTS) == LAYOUTS


@pytest.mark.parametrize("seed", range(4))
def test_prepare_reads_back_the_same_pictures_splits_captions_and_boxes(seed, tmp_path):
    expected = random_dataset(tmp_path / "source", seed)
    pixels = {
        Image.open(path).size: read_picture(path) for path in opened(tmp_path / "source").pictures
    }
    for layout in LAYOUTS:
        run("convert", tmp_path / "source", "--to", layout, "--output", tmp_path / layout)
        run("prepare", tmp_path / layout)
        index = opened(tmp_path / layout)
        assert len(index.with_pictures()) == len(index.images) == len(expected), layout
        for image, path in index.with_pictures():
            size = image.width, image.height
            corners, captions = expected[size, image.split]
            corners, (boxes, phrases) = np.reshape(corners, (-1, 4)), index.regions(image)
            assert phrases == captions, layout
            assert np.array_equal(read_picture(path), pixels[size]), layout
            # Rounding moves a side by half a step, or a step more where the grid has no room.
            step, sides = STEPS.get(layout, 0), np.tile(size, 2)
            cramped = np.tile((corners[:, 2:] - corners[:, :2]) / size < 2 * step, 2)
            cramped |= corners / sides > 1 - step
            allowed = (0.5 + 1.5 * cramped) * step * sides + 0.002
            assert (abs(boxes - corners) <= allowed).all(), layout
            assert (boxes[:, 2:] > boxes[:, :2]).all(), layout


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    regions = {7: [(*box, text) for box, text in zip(BOXES, AWKWARD, strict=True)], 8: []}
    return write_dataset(tmp_path_factory.mktemp("awkward"), regions, (640, 480))


@pytest.fixture
def converted(awkward, tmp_path):
    def to(layout):
        run("convert", awkward, "--to", layout, "--output", tmp_path / "out")
        (file,) = (tmp_path / "out").glob("train.*")
        return file

    return to


def assert_same_boxes(corners, tolerance):
    expected = [(x, y, x + width, y + height) for x, y, width, height in BOXES]
    np.testing.assert_allclose(corners, expected, atol=tolerance)


def first_answer(file):
    return json.loads(file.read_text().splitlines()[0])["suffix"]


def test_pycocotools_loads_and_scores_the_coco_layout(converted):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(file := converted("coco"))
    assert truth.getImgIds() == [7, 8] and (file.parent / truth.imgs[7]["file_name"]).is_file()
    found = truth.loadAnns(truth.getAnnIds(imgIds=7))
    assert [(tuple(a["bbox"]), a["caption"]) for a in found] == list(
        zip(BOXES, AWKWARD, strict=True)
    )
    results = [{"image_id": 7, "category_id": 1, "bbox": list(box), "score": 1} for box in BOXES]
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


def test_transformers_and_supervision_parse_florences_answers(converted, capsys):
    sv = pytest.importorskip("supervision")
    from transformers.models.florence2.processing_florence2 import Florence2PostProcessor

    file = converted("florence2")
    assert "2 captions would break the layout" in capsys.readouterr().out
    parser = Florence2PostProcessor({}, SimpleNamespace(all_special_tokens=[]))
    regions = parser.parse_description_with_bboxes_from_text_and_spans(
        first_answer(file), (640, 480)
    )
    result = {"bboxes": [r["bbox"] for r in regions], "labels": [r["cat_name"] for r in regions]}
    found = sv.Detections.from_vlm(
        sv.VLM.FLORENCE_2, {"<DENSE_REGION_CAPTION>": result}, resolution_wh=(640, 480)
    )
    assert list(map(unquote, found["class_name"])) == AWKWARD
    assert_same_boxes(found.xyxy, 1.32)  # Half a bin, and the parser drops a pixel's fraction.
    assert [row.caption for row in read_florence_rows(file)] == AWKWARD


def test_supervision_parses_paligemmas_answers_whose_tokens_transformers_has(converted):
    sv = pytest.importorskip("supervision")
    from transformers.models.paligemma.processing_paligemma import EXTRA_TOKENS

    answer = first_answer(converted("paligemma"))
    found = sv.Detections.from_vlm(sv.VLM.PALIGEMMA, answer, resolution_wh=(640, 480))
    assert list(map(unquote, found["class_name"])) == AWKWARD
    assert_same_boxes(found.xyxy, 640 / 1024)
    assert sum(map(answer.count, EXTRA_TOKENS)) == answer.count("<") == 4 * len(BOXES)


def test_supervision_parses_qwens_answers(converted):
    sv = pytest.importorskip("supervision")

    answer = read_json(converted("qwen"))[0]["conversations"][1]["value"]
    found = sv.Detections.from_vlm(sv.VLM.QWEN_3_VL, answer, resolution_wh=(640, 480))
    assert list(found["class_name"]) == AWKWARD and "<" not in answer
    assert_same_boxes(found.xyxy, 0.33)


def test_label_studios_predictions_are_not_read_from_an_export(awkward, tmp_path):
    run("convert", awkward, "--to", "label-studio", "--output", tmp_path)
    assert "their predictions are read" in opened(tmp_path).summary()
    labelled, _ = tasks = read_json(tmp_path / "tasks.json")
    corrected = {"result": labelled["predictions"][0]["result"][:2]}
    export = [
        task | {"annotations": done} for task, done in zip(tasks, ([corrected], []), strict=True)
    ]
    index = opened(write_json(tmp_path / "export.json", export))
    assert [(i.split, index.regions(i).phrases) for i in index.images] == [("train", AWKWARD[:1])]


@pytest.mark.parametrize("layout", ["coco", "qwen"])
@pytest.mark.parametrize(
    ("name", "stored", "orientation", "labelled"),
    [
        ("turned.jpg", (100, 200), 6, (200, 100)),
        ("labelled unturned.jpg", (200, 100), 6, (200, 100)),
        ("upside down.png", (200, 100), 3, (200, 100)),
        ("labelled smaller.jpg", (400, 200), 1, (200, 100)),
        ("phone.heic", (200, 100), 1, (200, 100)),
    ],
)
def test_a_box_shows_the_same_to_a_program_that_ignores_exif(
    layout, name, stored, orientation, labelled, tmp_path
):
    (exif := Image.Exif())[274] = orientation
    picture = write_picture(tmp_path / "source" / name, stored, exif=exif.tobytes())
    image = {"id": 1, "file_name": name, "width": labelled[0], "height": labelled[1]}
    region = {"image_id": 1, "bbox": [120, 10, 60, 40], "caption": "a dog"}
    write_json(tmp_path / "source/a.json", {"images": [image], "annotations": [region]})
    run("convert", tmp_path / "source", "--to", layout, "--output", tmp_path / "out")
    ((path, (x, y, width, height), _),) = read(tmp_path / "out")
    with Image.open(path) as copy:
        assert copy.format in ("JPEG", "PNG") and copy.getexif().get(274, 1) == 1
        shown = np.array(copy.crop((x, y, x + width, y + height)).resize((60, 40)), float)
    assert abs(shown - read_picture(picture, labelled)[10:50, 120:180, ::-1]).mean() < 3


DOG = {"bbox": [20, 10, 60, 40], "score": 0.5, "caption": "a dog"}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([DOG | {"image_id": 3, "file_name": "3.jpg"}]),
        json.dumps([DOG | {"image_id": 3}]),
        lines([{"file_name": "3.jpg", "regions": [DOG]}, {"file_name": "4.jpg", "error": "empty"}]),
        json.dumps([{"image_id": 3, "bbox": [40, 20, 120, 80], "object_descriptions": "a dog"}]),
        json.dumps({"3.jpg": {"<OD>": {"bboxes": [[20, 10, 80, 50]], "labels": ["a dog"]}}}),
        json.dumps(
            {name: [{"box": [20, 10, 80, 50], "cap": "a dog"}] for name in ("3.jpg", "4.jpg")}
        ),
    ],
    ids=["ours", "ids", "lines", "GRiT", "Florence-2", "a missing picture"],
)
def test_the_source_may_be_predictions(content, tmp_path):
    write_picture(tmp_path / "photos/3.jpg", (360, 200))
    (file := tmp_path / "results/found.json").parent.mkdir()
    file.write_text(content)
    command = "convert", file, "--to", "coco", "--output", tmp_path / "out"
    assert "--images DIR" in refusal(*command)
    run(*command, "--images", tmp_path / "photos")
    assert [(p.name, box, text) for p, box, text in read(tmp_path / "out")] == [
        ("3.jpg", DOG["bbox"], "a dog")
    ]


def test_predictions_may_name_their_pictures_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = write_picture(tmp_path / "photos/3.jpg")
    write_json(tmp_path / "results/found.json", [DOG | {"file_name": "photos/3.jpg"}])
    run("convert", "results/found.json", "--to", "coco", "--output", "out")
    assert (tmp_path / "out/images/3.jpg").read_bytes() == picture.read_bytes()


@pytest.mark.parametrize(("folder", "flag"), [("photos", "--json"), (".", "--jsonl")])
def test_a_drawing_is_not_taken_for_its_picture(folder, flag, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = write_picture(tmp_path / folder / "3.jpg")
    options = "--model", model_file, "--top-k", 1, "--output", "drawn"
    run("predict", folder, *options, flag, "drawn/found.json")
    assert not opened("drawn/found.json").with_pictures()
    run("convert", "drawn/found.json", "--to", "coco", "--output", "out")
    assert (tmp_path / "out/images/3.jpg").read_bytes() == picture.read_bytes()


def test_drawn_splits_are_kept_and_what_is_left_out_is_counted(tmp_path, capsys):
    regions = {i: [(10, 10, 30, 30, "a dog")] for i in range(12)}
    regions[0] += [(90, 10, 30, 30, "long " * 20), (200, 1, 5, 5, "outside"), (1, 1, 5, 5, " ")]
    source = write_dataset(tmp_path / "source", regions, split=None)
    run("convert", source, "--to", "qwen", "--output", tmp_path / "out")
    assert "13 of 15 regions" in capsys.readouterr().out
    before, after = ({i.id: i.split for i in opened(f).images} for f in (source, tmp_path / "out"))
    assert before == after and len(set(after.values())) == 3
    assert (pytest.approx([90, 10, 10, 30], abs=0.1), "long " * 20) in [
        row[1:] for row in read(tmp_path / "out")
    ]


def test_nothing_is_overwritten_and_a_stopped_run_leaves_nothing(awkward, tmp_path, monkeypatch):
    command = "convert", awkward, "--to", "coco", "--output"
    mine = write_json(tmp_path / "mine/train.json", "mine")
    assert "is not empty" in refusal(*command, mine.parent) and "is a file" in refusal(
        *command, mine
    )
    assert read_json(mine) == "mine"

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr("densecap_d2.conversion.run.write_json", stop)
        run(*command, tmp_path / "out")
    assert not (tmp_path / "out").exists()

    write_picture(tmp_path / "out/.converting/images/of a killed run.jpg")
    with FileLock(tmp_path / "out/.converting.lock"):
        assert "Another run" in refusal(*command, tmp_path / "out")
    run(*command, tmp_path / "out")
    written = {path.name for path in (tmp_path / "out").rglob("*")}
    assert written == {"images", "7.jpg", "8.jpg", "splits.json", "train.json"}


def test_an_output_inside_its_source_does_not_change_how_that_is_read(tmp_path):
    write_picture(tmp_path / "photos/a.jpg")
    (table := tmp_path / "labels/a.csv").parent.mkdir()
    table.write_text("file_name,x,y,width,height,caption\na.jpg,10,10,30,30,a dog")
    before = read(tmp_path)
    run("convert", tmp_path, "--to", "coco", "--output", tmp_path / "coco")
    assert read(tmp_path) == before and len(before) == 1
    assert read(tmp_path / "coco") == [(tmp_path / "coco/images/a.jpg", *before[0][1:])]


def test_a_source_of_no_known_layout_is_named(tmp_path):
    other = write_json(tmp_path / "other.json", {"colour": "red"})
    message = refusal("convert", other, "--to", "coco", "--output", tmp_path / "out")
    assert "other.json holds no regions" in message and not (tmp_path / "out").exists()


def test_namesakes_from_runs_in_two_folders_keep_their_own_lines(model_file, tmp_path, monkeypatch):
    file = tmp_path / "all.jsonl"
    for year in (2023, 2024):
        monkeypatch.chdir(write_picture(tmp_path / f"{year}/1.jpg", seed=year).parent)
        run("predict", "1.jpg", "--model", model_file, "--top-k", 1, "--jsonl", file)
    run("convert", file, "--to", "coco", "--output", tmp_path / "out")
    written = {path.parent.name: box for path, box, _ in read(tmp_path / "out")}
    said = [json.loads(line)["regions"][0]["bbox"] for line in file.read_text().splitlines()]
    assert [written["2023"], written["2024"]] == [pytest.approx(box, abs=0.01) for box in said]
