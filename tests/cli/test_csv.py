import codecs
import csv
from itertools import cycle
from pathlib import Path

import pytest
from helpers import read_json, refusal, run, write_picture

from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.finetuning.pictures import predicted_pictures
from densecap_d2.inference import captioner
from densecap_d2.io.identity import identity_of

CAPTIONS = ["=1+1", "-5 degrees", "+ sign", "@home", "'=quoted", 'a "café", एक; b', "it's"]
NAMES = ["=1.jpg", "a b, é.jpg", "1.jpg", "sub/1.jpg", "images/1.jpg"]


@pytest.fixture
def predict(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(NAMES):
        write_picture(Path("photos", name), seed=seed)
    original, captions = captioner.predict, cycle(CAPTIONS)

    def with_odd_captions(*arguments):
        results = original(*arguments)
        for result in results:
            result.captions = [next(captions) for _ in result.captions]
        return results

    monkeypatch.setattr(captioner, "predict", with_odd_captions)
    return "predict", "photos", "--model", model_file, "--json", "out.json"


def cells(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("table", ["a.csv", "photos/a.csv", "else/where/a.csv"])
def test_the_table_comes_back_as_a_dataset_and_as_boxes(table, predict):
    run(*predict, "--top-k", 2, "--csv", table)
    predicted = read_json("out.json")
    assert Path(table).read_bytes().startswith(codecs.BOM_UTF8 + b"file_name,x,y,width,height,cap")
    assert not [cell for row in cells(table) for cell in row if cell.startswith(tuple("=+-@"))]

    index = open_index(find_source(table))
    labelled = {
        Path(path).resolve(): index.regions(image).phrases for image, path in index.with_pictures()
    }
    expected = {}
    for row in predicted:
        expected.setdefault(Path(row["file_name"]).resolve(), []).append(row["caption"])
    assert labelled == expected and len(expected) == len(NAMES)

    run(*predict, "--boxes", table)
    for again, row in zip(read_json("out.json"), predicted, strict=True):
        assert again["file_name"] == row["file_name"]
        assert again["bbox"] == pytest.approx(row["bbox"], abs=0.006)


def test_a_table_beside_its_pictures_can_move_with_them(predict):
    for name in ("=1.jpg", " 2.jpg", "3.jpg"):
        write_picture(Path("flat", name))
    run("predict", "flat", *predict[2:], "--top-k", 1, "--csv", "flat/a.csv")
    Path("flat").rename("moved")
    assert [row[0] for row in cells("moved/a.csv")[1:]] == ["./ 2.jpg", "3.jpg", "./=1.jpg"]
    assert len(open_index(find_source("moved/a.csv")).with_pictures()) == 3


def test_a_picture_without_regions_has_a_row(predict):
    run(*predict, "--score-thresh", 1, "--csv", "a.csv")
    names = [f"photos/{name}" for name in sorted(NAMES)]
    assert cells("a.csv")[1:] == [[name, *[""] * 7, identity_of(name), "1"] for name in names]
    run(*predict, "--boxes", "a.csv")
    assert read_json("out.json") == []


def test_rows_do_not_go_to_renumbered_pictures(predict, capsys):
    one, two = (write_picture(Path(f"trip/{i}.jpg"), seed=i) for i in (1, 2))
    command = "predict", "trip", *predict[2:]
    run(*command, "--top-k", 1, "--csv", "a.csv")
    two.replace(one)
    for message in (refusal(*command, "--boxes", "a.csv"), refusal("prepare", "a.csv")):
        assert "trip/1.jpg as trip/2.jpg" in message

    header, _, second = Path("a.csv").read_text("utf-8-sig").splitlines()
    Path("a.csv").write_text(f"{header}\n{second.replace('2.jpg', '1.jpg')}", "utf-16")
    for is_edited in (False, True):
        run(*command, "--boxes", "a.csv")
        assert ("have changed" in capsys.readouterr().err) == is_edited
        assert ("have changed" in open_index(find_source("a.csv")).summary()) == is_edited
        write_picture(one, seed=3)


def drop_columns(path, *dropped):
    rows = cells(path)
    kept = [i for i, name in enumerate(rows[0]) if name not in dropped]
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([row[i] for i in kept] for row in rows)


@pytest.mark.parametrize("labels", ["a.csv", "given.csv", "a.jsonl"])
def test_every_output_with_hashes_notices_swapped_pictures(labels, predict):
    one, two = (write_picture(Path(f"trip/{i}.jpg"), seed=i) for i in (1, 2))
    command = "predict", "trip", *predict[2:]
    run(*command, "--top-k", 1, "--csv", "a.csv", "--jsonl", "a.jsonl")
    run(*command, "--boxes", "a.csv", "--csv", "given.csv")
    drop_columns("a.csv", "score", "caption_score", "predicted")
    for old, new in [(one, "spare"), (two, one), (Path("spare"), two)]:
        old.rename(new)
    for message in (refusal(*command, "--boxes", labels), refusal("prepare", labels)):
        assert "trip/1.jpg as trip/2.jpg" in message


@pytest.mark.parametrize(
    ("boxes_given", "dropped", "is_predicted"),
    [
        (False, ["score", "caption_score", "picture_id"], True),
        (False, ["predicted"], True),  # As version 0.2 wrote it.
        (True, [], False),
        (True, ["score", "caption_score", "predicted"], False),
    ],
)
def test_a_hash_does_not_make_a_row_a_prediction(boxes_given, dropped, is_predicted, predict):
    command = "predict", "photos/sub", *predict[2:], "--csv"
    run(*command, table := "a.csv", "--top-k", 1)
    if boxes_given:
        run(*command, table := "given.csv", "--boxes", "a.csv")
    drop_columns(table, *dropped)
    expected = {identity_of("photos/sub/1.jpg")} if is_predicted else set()
    assert predicted_pictures(open_index(find_source(table))) == expected


def test_a_table_beside_its_pictures_gives_no_boxes_to_their_namesakes(predict):
    for folder, seed in {"2023": 1, "2024": 2, "copy": 1}.items():
        write_picture(Path(folder, "1.jpg"), seed=seed)
    run("predict", "2023", *predict[2:], "--top-k", 1, "--csv", "2023/a.csv")
    for folder, boxes in {"2024": 0, "copy": 1}.items():
        run("predict", folder, *predict[2:], "--boxes", "2023/a.csv")
        assert len(read_json("out.json")) == boxes
