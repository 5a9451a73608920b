"""Scoring a phrase, on made-up regions in which SigLIP sees nothing unless a test says so."""

import numpy as np
import pytest
import torch
from everyday.test_grounded import VOCABULARY, networks, small_model  # noqa: F401
from torch.nn import functional as F

from densecap_d2.everyday.lexicon import COLOURS
from densecap_d2.everyday.retriever.phrases import parse
from densecap_d2.everyday.retriever.siglip import BORDERLINE
from densecap_d2.inference.search import Query, best_hits, join

NAMES = ["person", "man", "woman", "table", "hat", "dog", *(f"old {i}" for i in range(34))]
WHOLE, LEFT, RIGHT = [0, 0, 100, 100], [0, 10, 40, 100], [60, 10, 100, 100]


@pytest.fixture(scope="module")
def model(networks):  # noqa: F811
    return small_model(networks, vocabulary=VOCABULARY | {"names": NAMES})


def region(name, box, colour="gray", holds="old 1"):
    return name, box, colour, holds


def photo(model, *regions, scene=None):
    """Return what is stored of a photo with these regions. SigLIP sees `scene` in the whole."""
    namer, retriever = model.finder.namer, model.retriever
    names, boxes, colours, holds = zip(region("old 0", WHOLE), *regions, strict=True)
    column = np.ones((len(names), 1), np.float32)
    embedding = column * np.zeros(namer.siglip.width, np.float32)
    if scene:
        embedding[0] = F.normalize(retriever.embed(parse(scene, retriever.lexicon)), dim=0)
    return {
        "size": np.array(WHOLE[2:]),
        "boxes": np.array(boxes, np.float32),
        "scores": 0.8 * column[:, 0],
        "embedding": embedding,
        "rivals": 20 * column,
        "names": np.array([[NAMES.index(name)] for name in names]),
        "chances": column,
        "colours": np.array([[6.0 if c == own else -6.0 for c in COLOURS] for own in colours]),
        "offsets": column * np.zeros(4, np.float32),
        "detected": np.zeros((len(names), namer.queries.shape[1]), np.int8),
        "detected_scale": column,
        "best_logit": 0 * column[:, 0],
        "contents": np.array([[NAMES.index(name)] for name in holds]),
        "content_logits": 0 * column,
    }


def found(model, phrase, *photos):
    """Return each hit's photo and box, best first."""
    hits = best_hits(model, Query(phrase, 10, BORDERLINE, 0.5), enumerate(photos))
    return [(hit.picture, hit.box) for hit in hits]


@pytest.mark.parametrize(
    ("phrase", "boxes"),
    [
        ("a man", [LEFT, RIGHT]),
        ("show me a photo of men", [LEFT, RIGHT]),
        ("a man with a hat", [LEFT]),
        ("a man without a hat", [RIGHT]),
        ("a blue man", [RIGHT]),
        ("a man who is not blue", [LEFT]),
        ("a green man", []),
        ("a man with a dog", []),
        ("a man riding a dragon", []),
        ("a woman with a hat", []),
        ("asdf ghjk", []),
    ],
)
def test_every_word_counts(model, phrase, boxes):
    men = photo(model, region("man", LEFT, "red", holds="hat"), region("man", RIGHT, "blue"))
    assert sorted(found(model, phrase, men)) == [(0, box) for box in boxes]


def test_another_thing_must_be_at_the_subject(model):
    apart = photo(model, region("man", LEFT), region("dog", RIGHT))
    together = photo(model, region("man", LEFT), region("dog", [10, 60, 50, 100]))
    assert found(model, "a man with a dog", apart, together) == [(1, LEFT)]


def test_a_sentence_finds_its_scene_without_a_box_for_its_subject(model):
    sentence = "a man is standing all alone in the middle of a storm at sea"
    photos = photo(model, region("man", LEFT)), photo(model, scene=sentence)
    assert found(model, sentence, *photos) == [(1, WHOLE)]


@pytest.mark.parametrize(
    "phrase", ["a man", "a red man with no hat", "a dog on a table in the sun"]
)
@torch.no_grad()
def test_scores_run_from_0_to_1_whatever_the_other_photos(model, phrase):
    photos = [photo(model, region("man", LEFT, "red"), scene=phrase), photo(model, scene="a dog")]
    together, *alone = (
        model.retriever.score_hits(join(model, some), phrase, 0)[0]
        for some in (photos, photos[:1], photos[1:])
    )
    assert 0 <= together.min() < BORDERLINE < together.max() <= 1
    torch.testing.assert_close(together, torch.cat(alone))
