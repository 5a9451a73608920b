import json
from pathlib import Path

import numpy as np
import pytest
from helpers import read_json, refusal, run, tiny_config, tiny_model, write_picture

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.checkpoint import save_model
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.inference import search


@pytest.fixture
def photos(tmp_path):
    return [write_picture(tmp_path / f"photos/{i}.png", seed=i) for i in range(7)]


def test_a_trained_model_finds_what_a_phrase_describes(trained, scenes):
    captioner, index, hits = DenseCaptioner.load(trained), open_index(find_source(scenes)), []
    for image, path in index.with_pictures()[-20:]:
        boxes, phrases = index.regions(image)
        for box, phrase in zip(boxes[:2], phrases[:2], strict=True):
            found = captioner.find(path, phrase, top_k=1)
            hits.append(pairwise_iou(found.boxes, box[None], 0).item() > 0.5)
    assert np.mean(hits) > 0.85


def test_searching_a_folder_equals_the_best_of_each_photo(model_file, photos, monkeypatch):
    monkeypatch.setattr(search, "_PICTURES_AT_ONCE", 2)
    captioner = DenseCaptioner.load(model_file)
    each = [
        row for photo in photos for row in captioner.find(photo, "a red dog", top_k=99).to_dicts()
    ]
    expected = sorted(each, key=lambda row: -row["score"])[:6]
    found = [
        result.to_dicts()[0] for result in captioner.search(photos[0].parent, "a red dog", top_k=6)
    ]
    for a, b in zip(found, expected, strict=True):
        assert a["file_name"] == b["file_name"]
        assert [a["score"], *a["bbox"]] == pytest.approx([b["score"], *b["bbox"]], abs=0.01)


def test_one_picture_does_not_fill_the_list(model_file, photos, monkeypatch):
    monkeypatch.setattr(search, "_PICTURES_AT_ONCE", 2)
    captioner = DenseCaptioner.load(model_file)
    decoder = captioner.model.roi_heads.decoder

    def first_is_best(candidates, text, floor):
        scores = candidates.scores + 9 * (candidates.pictures == 0)
        return scores, candidates.scores

    monkeypatch.setattr(decoder, "score_hits", first_is_best)

    def counts(**options):
        hits = captioner.search(photos[:2], "a dog", **options)
        assert (np.diff([hit.scores[0] for hit in hits]) <= 0).all()
        return [sum(hit.file_name == str(photo) for hit in hits) for photo in photos[:2]]

    assert counts(top_k=5) == [3, 2] and counts(top_k=7) == [4, 3]
    assert counts(top_k=5, per_picture=1) == [1, 1] and counts(top_k=5, per_picture=4) == [4, 1]
    assert sum(counts(top_k=99, nms_thresh=0.05)) < sum(counts(top_k=99))
    with pytest.raises(DenseCapError, match="per_picture is 0"):
        counts(per_picture=0)


def test_the_command_draws_each_pictures_hits(model_file, photos, tmp_path):
    options = "--top-k", 4, "--per-picture", 2, "--nms-thresh", 0.3, "--model", model_file
    outputs = "--output", tmp_path / "drawn", "--json", tmp_path / "hits.json"
    for _ in range(2):
        run("search", "a dog", photos[0].parent, *options, *outputs)
    names = [Path(row["file_name"]).name for row in read_json(tmp_path / "hits.json")]
    assert len(names) == 4 and max(map(names.count, names)) <= 2
    assert {file.name for file in (tmp_path / "drawn").glob("*.png")} == set(names)
    assert "input" in refusal("search", "a dog", photos[0], *options, "--output", photos[0].parent)


def test_phrases_have_limits(model_file, photos):
    captioner = DenseCaptioner.load(model_file)
    for phrase, cause in (("a dog " * 100, "limit is 500"), ("caf\udce9 dog", "not UTF-8")):
        for find in (captioner.find, captioner.search):
            with pytest.raises(DenseCapError, match=cause):
                find(photos[0], phrase)


def test_the_command_names_unknown_words(model_file, photos, tmp_path, capsys):
    run(
        "search",
        "A red Zebra!",
        *photos,
        "--model",
        model_file,
        "--top-k",
        3,
        "--json",
        tmp_path / "hits.json",
    )
    assert "'zebra'" in capsys.readouterr().err
    scores = [row["score"] for row in read_json(tmp_path / "hits.json")]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)
    for phrase in ("zebra", "a zebra on the pizza"):
        assert "lacks 'zebra'" in refusal("search", phrase, *photos, "--model", model_file)


def test_an_unknown_plural_is_searched_as_its_singular(model_file, photos, caplog):
    captioner = DenseCaptioner.load(model_file)
    plural, singular = (captioner.find(photos[0], text) for text in ("Red dogs", "red dog"))
    assert plural.scores.tolist() == singular.scores.tolist() and len(plural) == 5
    assert "does not know" not in caplog.text


def test_a_threshold_keeps_the_hits_above_it(model_file, photos, capsys):
    captioner = DenseCaptioner.load(model_file)
    scores = [hit.scores[0] for hit in captioner.search(photos, "a cat")]
    found = captioner.search(photos, "a cat", score_thresh=(scores[2] + scores[3]) / 2)
    assert [hit.scores[0] for hit in found] == pytest.approx(scores[:3], abs=1e-4)
    assert len(captioner.find(photos[0], "a cat", score_thresh=scores[0] + 1)) == 0
    assert [len(captioner.find(photos[0], "a cat", score_thresh=t)) for t in (-1e300, 1e300)] == [
        5,
        0,
    ]
    capsys.readouterr()
    run("search", "a cat", *photos, "--model", model_file, "--score-thresh", 99, "--json", "-")
    out, err = capsys.readouterr()
    assert json.loads(out) == [] and "Nothing fits" in err


def test_a_model_that_takes_its_box_from_fc7_searches(photos, tmp_path):
    options = {"MODEL.DENSECAP.BOX_FROM": "region"}
    save_model(tmp_path / "m.pth", tiny_model(options).state_dict(), tiny_config(options))
    assert len(DenseCaptioner.load(tmp_path / "m.pth").search(photos, "a dog", top_k=3)) == 3
