from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import write_picture
from PIL import Image

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.inference.runner import Sample, encode
from densecap_d2.inference.sources import to_picture
from densecap_d2.io.pictures import read_picture


@pytest.fixture(scope="module")
def captioner(model_file):
    return DenseCaptioner.load(model_file, "cpu")


@pytest.fixture
def photo(tmp_path):
    return write_picture(tmp_path / "12.png", (200, 120))


def test_any_kind_of_input_gives_the_stock_predictors_regions(captioner, photo):
    expected = DefaultPredictor(captioner.cfg)(read_picture(photo))["instances"]
    for image in (photo, str(photo), photo.read_bytes(), Image.open(photo), read_picture(photo)):
        found = captioner.describe(image, keep_all=True)
        assert found.captions == expected.pred_captions
        np.testing.assert_allclose(found.boxes, expected.pred_boxes.tensor, atol=1e-3)


def test_options(captioner, photo):
    everything = captioner.describe(photo, keep_all=True)
    readable = [c for c in everything.captions if c and "<unk>" not in c]
    assert 2 < len(readable) < len(everything)
    assert captioner.describe(photo, top_k=2).captions == readable[:2]
    assert captioner.describe(photo, score_thresh=0).captions == readable
    assert len(captioner.describe(photo, keep_all=True, score_thresh=everything.scores[2])) == 2
    assert len(captioner.describe(photo, keep_all=True, nms_thresh=1)) == 20
    assert captioner.describe(photo, keep_all=True, beam_size=1).captions == everything.captions
    assert captioner.describe(photo, keep_all=True, beam_size=4).captions != everything.captions
    assert everything.features is None
    assert captioner.describe(photo, top_k=2, features=True).features.shape == (2, 16)
    assert ((everything.caption_scores > 0) & (everything.caption_scores <= 1)).all()


def test_without_options_a_few_confident_regions_are_shown(captioner, photo, monkeypatch):
    scores = captioner.describe(photo, score_thresh=0).scores
    assert 1 < (scores > 0.5).sum() < len(scores)
    assert captioner.describe(photo).scores == pytest.approx(scores[scores > 0.5])
    monkeypatch.setitem(captioner.cfg.TEST.SHOWN, "REGIONS", 1)
    assert captioner.describe(photo).scores == pytest.approx(scores[:1])


def test_caption_thresh_drops_a_found_region_and_empties_a_given_one(captioner, photo):
    everything = captioner.describe(photo, keep_all=True)
    thresh = (everything.caption_scores.min() + everything.caption_scores.max()).item() / 2
    kept = captioner.describe(photo, keep_all=True, caption_thresh=thresh)
    assert len(kept) == (everything.caption_scores >= thresh).sum() < len(everything)
    assert any(captioner.describe(photo, boxes=everything.boxes).captions)
    given = captioner.describe(photo, boxes=everything.boxes, caption_thresh=1)
    assert given.captions == [""] * len(everything)


def test_given_boxes_come_back_as_they_are(captioner, photo):
    boxes = [
        [100.25, 20, 190, 110],
        [0, 0, 30, 30],
        [-10, 50, 400, 60],
        [5, 5, 5.5, 6],
        [0, 0, 30, 30],
    ]
    found = captioner.describe(photo, boxes=boxes)
    assert found.boxes.tolist() == boxes
    assert found.captions == [captioner.describe(photo, boxes=[box]).captions[0] for box in boxes]
    assert len(captioner.describe(photo, boxes=[])) == 0


def test_a_result_draws_saves_and_turns_into_dicts(captioner, photo, tmp_path):
    result = captioner.describe(photo, boxes=[[10, 20, 50, 80]])
    (entry,) = result.to_dicts()
    assert (entry["image_id"], entry["file_name"], entry["bbox"]) == (
        12,
        str(photo),
        [10, 20, 40, 60],
    )
    result.save(tmp_path / "new/drawing.png")
    assert Image.open(tmp_path / "new/drawing.png").tobytes() == result.draw().tobytes()
    with pytest.raises(DenseCapError, match="the picture itself"):
        result.save(photo)


def test_many_inputs_stream_in_order_with_the_results_of_one(captioner, tmp_path):
    sizes = [(100, 80), (80, 100), (100, 80), (64, 64), (100, 80)]
    files = [write_picture(tmp_path / f"sub/{i}.JPG", size, seed=i) for i, size in enumerate(sizes)]
    alone = [captioner.describe(file, top_k=3).captions for file in files]
    for inputs in (tmp_path, tmp_path / "*/*.JPG", tmp_path / "**", files):
        assert [r.captions for r in captioner.describe_all(inputs, top_k=3)] == alone
    lazy = iter(files)
    next(captioner.describe_all(lazy, batch_size=2))
    assert next(lazy) == files[2]


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 3000)])
def test_tiny_and_thin_pictures(captioner, size):
    result = captioner.describe(Image.new("RGB", size, "red"), keep_all=True)
    assert ((result.boxes >= 0) & (result.boxes <= size * 2)).all()
    assert max(result.draw().size) >= 720


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (np.zeros((9, 9, 3)), {}),
        (np.zeros((0, 9, 3), np.uint8), {}),
        (np.zeros((1, 5001, 3), np.uint8), {}),
        (Image.new("L", (1, 5001)), {}),
        (b"no picture", {}),
        (None, {}),
        ("absent.jpg", {}),
        *(
            (Image.new("L", (9, 9)), options)
            for options in [
                {"boxes": [[5, 5, 1, 1]]},
                {"boxes": [[1, 2]]},
                {"top_k": 0},
                {"beam_size": 0},
                {"beam_size": 65},
                {"score_thresh": float("nan")},
                {"boxes": [[0, 0, 1, 1]] * 10_001},
            ]
        ),
    ],
)
def test_bad_calls(captioner, image, options):
    with pytest.raises(DenseCapError):
        captioner.describe(image, **options)


def test_explanations(captioner, photo):
    box, objects = [20, 20, 120, 100], [[100, 10, 190, 60], [5, 5, 40, 50]]
    explanation = captioner.explain(photo, box, objects=objects)
    assert (
        " ".join(explanation.words)
        == captioner.describe(photo, boxes=[box], objects=objects).captions[0]
    )
    assert explanation.steps.shape == (len(explanation.words) + 1, 4)
    assert len(np.unique(explanation.steps, axis=0)) > 1
    np.testing.assert_allclose(explanation.objects, [[0, 0, 200, 120], *objects[::-1]], atol=1e-3)
    assert (
        explanation.gates.shape == (3,)
        and ((explanation.gates > 0) & (explanation.gates < 1)).all()
    )
    assert explanation.draw_steps().tobytes() != explanation.draw_gates().tobytes()


@torch.no_grad()
def test_explanations_step_through_the_boxes_of_ever_longer_captions(captioner, photo):
    box, head = [20, 20, 120, 100], captioner.model.roi_heads
    explanation = captioner.explain(photo, box, objects=[])
    sample = Sample(captioner.cfg, to_picture(photo), box, [])
    boxes, encoded = encode(captioner.model, sample)
    assert len(explanation.words) > 1
    for read, step in enumerate(explanation.steps[:-1]):
        options = replace(head.options, max_tokens=read + 1)
        *_, offsets = head.decoder.generate(head.with_context(encoded), options)
        moved = head.box2box_transform.apply_deltas(offsets, boxes.tensor)
        np.testing.assert_allclose(step, sample.to_original(moved)[0], atol=1e-3)


def test_boxes_may_be_a_tensor_that_numpy_cannot_view(captioner, photo):
    boxes = torch.tensor([[10.0, 10, 90, 60]], requires_grad=True)
    assert captioner.describe(photo, boxes=boxes).boxes.tolist() == boxes.tolist()
