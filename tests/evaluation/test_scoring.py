import random
from dataclasses import replace

import numpy as np
import pytest
from helpers import read_json, reference, run

from densecap_d2.evaluation.precision import Ranking
from densecap_d2.evaluation.protocols import PROTOCOLS
from densecap_d2.evaluation.scoring import Predicted, Truth, score
from densecap_d2.structures import Regions

# For boxes and captions that are already in DenseCap's frame and words.
FCLN_SCORER = replace(
    PROTOCOLS["fcln"],
    ground_truth=lambda _: lambda regions, *size: regions,
    frame=lambda boxes, *size: boxes,
)


@pytest.mark.parametrize("protocol", ["jivc", "plain"])
def test_every_cell_equals_the_published_evaluators(protocol, tmp_path):
    golden, out = reference("golden/metric"), tmp_path / "score.json"
    run(
        "score",
        golden,
        golden / "predictions.json",
        "--split",
        "test",
        "--protocol",
        protocol,
        "--json",
        out,
    )
    found, expected = read_json(out), read_json(golden / "expected.json")[protocol]
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, atol=1e-3, rtol=0)


def test_every_cell_equals_densecaps_evaluator():
    golden, truths, predictions = reference("golden/metric"), [], {}
    for i, image in enumerate(read_json(golden / "fcln_scorer_case.json")):
        true, found = (image[key] for key in image)
        boxes = [
            np.array([row["box"] for row in rows], float).reshape(-1, 4) for rows in (true, found)
        ]
        truths.append(Truth(i, 720, 720, Regions(boxes[0], [row["caption"] for row in true])))
        predictions[i] = Predicted(
            boxes[1], np.array([r["score"] for r in found]), [r["caption"] for r in found]
        )
    values = score(truths, predictions, FCLN_SCORER, split="test").values
    for key, value in read_json(golden / "expected.json")["fcln_scorer_case"].items():
        np.testing.assert_allclose(values[key], value, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("true", "predicted", "fcln", "jivc"),
    [([0], [0], 100, 99), ([0], [300, 0], 0, 49.5), ([0, 15, 30, 45, 60, 75], [15], 50, 33)],
)
def test_small_cases(true, predicted, fcln, jivc, quick_meteor):
    def boxes(xs):
        return np.array([[x, 0, x + 100, 100] for x in xs], float)

    truths = [Truth(1, 720, 720, Regions(boxes(true), ["a red car"] * len(true)))]
    found = {
        1: Predicted(boxes(predicted), -np.arange(len(predicted)), ["a red car"] * len(predicted))
    }
    for protocol, expected in ((FCLN_SCORER, fcln), (PROTOCOLS["jivc"], jivc)):
        assert score(truths, found, protocol, split="test").values["mAP"] == pytest.approx(expected)


def test_fclns_frame_and_vocabulary():
    prepare = PROTOCOLS["fcln"].ground_truth(["a cafe"] * 15 + ["rare"] * 14 + ["rare " * 16])
    rows = {"A rare café.": [11, 21, 31, 41.5], "": [-50, 350, 10, 400], "a " * 16: [1, 1, 9, 9]}
    boxes, phrases = prepare(Regions(np.array(list(rows.values())), list(rows)), 360, 240)
    assert phrases == ["a <UNK> cafe", ""]
    # The width is even, so it moves by half a pixel. The second box is moved in, and cut at 720.
    assert boxes.tolist() == [[21.5, 41, 60.5, 81], [1.5, 699, 120.5, 719]]


def random_case(rng):
    def rows(count):
        starts = np.array([[rng.randrange(0, 60, 10) for _ in "xy"] for _ in range(count)]).reshape(
            -1, 2
        )
        captions = [" ".join(rng.sample("abcdef", 3)) for _ in range(count)]
        return np.hstack([starts, starts + 40.0]), captions

    truths = [Truth(i, 101, 101, Regions(*rows(rng.randint(0, 6)))) for i in range(6)]
    predictions = {}
    for i in range(5):
        boxes, captions = rows(rng.randint(0, 12))
        predictions[i] = Predicted(
            boxes, np.array([rng.randint(1, 5) for _ in captions], float), captions
        )
    return truths, predictions


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
@pytest.mark.parametrize("seed", range(15))
def test_order_does_not_matter_and_a_last_prediction_never_hurts(seed, protocol, quick_meteor):
    rng = random.Random(seed)
    truths, predictions = random_case(rng)

    def values(truths, predictions):
        return score(
            truths, predictions, protocol, split="val", all_phrases=["a b c d"] * 15
        ).values

    before = values(truths, predictions)
    shuffled = {}
    for i, (boxes, scores, captions) in reversed(predictions.items()):
        order = rng.sample(range(len(scores)), len(scores))
        shuffled[i] = Predicted(boxes[order], scores[order], [captions[k] for k in order])
    assert values(rng.sample(truths, len(truths)), shuffled) == before

    boxes, scores, captions = predictions[0]
    last = Predicted(
        np.vstack([boxes, [10, 10, 50, 50]]), np.append(scores, 0), [*captions, "a b c"]
    )
    assert (np.array(values(truths, predictions | {0: last})["ap"]) >= before["ap"]).all()


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
def test_a_bootstrap_weight_equals_repeating_the_image(protocol):
    rng = np.random.default_rng(0)
    images, hit, truths = rng.integers(4, size=50), rng.random(50) < 0.4, np.full(4, 9)
    weights = np.array([2, 0, 1, 3])
    weighted = Ranking(images, truths, protocol).average_precisions([np.flatnonzero(hit)], weights)
    repeated = np.repeat(np.arange(50), weights[images])
    plain = Ranking(images[repeated], truths * weights, protocol)
    assert weighted == pytest.approx(plain.average_precisions([np.flatnonzero(hit[repeated])]))
