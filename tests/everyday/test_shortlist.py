"""A search of many photos scores only a shortlist of them."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from everyday.test_grounded import networks, small_config, small_model  # noqa: F401
from helpers import write_picture

from densecap_d2 import DenseCaptioner
from densecap_d2.checkpoint import save_model
from densecap_d2.everyday.networks.siglip import LOGIT_SCALE
from densecap_d2.everyday.retriever.phrases import parse
from densecap_d2.everyday.retriever.shortlist import Sketch
from densecap_d2.inference.library import library, store
from densecap_d2.inference.library.files import File, Home
from densecap_d2.inference.library.store import Store
from densecap_d2.inference.search import join


@pytest.fixture(scope="module")
def captioner(networks, tmp_path_factory):  # noqa: F811
    file = tmp_path_factory.mktemp("model") / "m.pth"
    save_model(file, small_model(networks).state_dict(), small_config(networks))
    return DenseCaptioner.load(file)


@pytest.fixture
def sketches(tmp_path):
    with closing(Store(tmp_path / "store")) as opened:
        yield opened


def put(sketches, photo, vector, names):
    file = File(Path("/photos"), f"{photo}.jpg", 1, photo, Home(photo, 0))
    sketches.put(photo, file, {"scores": np.zeros(1)}, Sketch(vector, names))
    return file


def test_only_the_shortlist_of_the_inputs_is_scored(captioner, tmp_path, monkeypatch):
    photos = [write_picture(tmp_path / f"{i}.png", seed=i) for i in range(7)]
    captioner.index([*photos, write_picture(tmp_path / "long.png", (400, 80))])
    read, get = [], Store.get
    monkeypatch.setattr(Store, "get", lambda self, photo: read.append(photo) or get(self, photo))

    def search(inputs):
        read.clear()
        hits = captioner.search(inputs, "a man at a table in the sun", top_k=1, score_thresh=0)
        return hits[0].file_name, hits[0].scores[0]

    best, score = search(photos)
    assert len(read) == 7
    monkeypatch.setattr(library, "SHORTLIST", 4)
    monkeypatch.setattr(library, "SHORTLIST_PER_HIT", 1)
    assert search(photos) == (best, pytest.approx(score)) and len(read) == 4
    assert search([photo for photo in photos if str(photo) != best])[0] != best and len(read) == 4


def test_a_sketch_gives_the_retrievers_own_logit_for_the_scene(captioner, tmp_path):
    model, paths = captioner.model, [write_picture(tmp_path / f"{i}.png", seed=i) for i in (1, 2)]
    joined = join(model, list(captioner.library.encode(paths)))
    text = model.retriever.embed(parse("a sunny day", model.retriever.lexicon))
    logits = model.retriever.things.fit(joined.regions, text)
    query = [
        *(text - model.retriever.namer.vectors.mean(dim=0)),
        -model.retriever.options.RIVALS_SHARE,
    ]
    for photo, sketch in enumerate(model.shortlist.sketch(joined)):
        whole = logits[joined.pictures == photo][0]
        product = sketch.vector[: len(query)] @ np.array(query)
        assert LOGIT_SCALE * product == pytest.approx(whole.item(), abs=0.01)


def test_names_and_the_scene_count_together(captioner, sketches):
    retriever, rng = captioner.model.retriever, np.random.default_rng(0)
    man, table = (retriever.lexicon.names.ids[name] for name in ("man", "table"))
    scene = "a man is standing all alone on a beach in the evening"
    with torch.no_grad():
        text = retriever.embed(parse(scene, retriever.lexicon)) - retriever.namer.vectors.mean(0)
    usual = rng.standard_normal(len(text) + 16)
    with sketches.transaction():
        for photo in range(4, 60):
            put(sketches, photo, usual, {man: 0.8, table: 0.1} if photo % 2 else {table: 0.9})
        put(sketches, 0, usual, {man: 0.95, table: 0.3})
        put(sketches, 1, usual, {man: 0.6, table: 0.7})
        put(sketches, 2, usual, {man: 0.78})
        put(sketches, 3, np.pad(text, (0, 16)), {})

    def drawn(phrase, among, count=1):
        return captioner.model.shortlist.draw(sketches, phrase, among, count)

    alike = set(range(60)) - {3}
    assert 0 in drawn("men", range(60), 2) and drawn(scene, range(60)) == {3}
    assert drawn("a man on a table", alike) == {1} and drawn("a man with no table", alike) == {2}


def test_the_nearest_vectors_are_exact_and_an_erased_one_is_gone(sketches, monkeypatch):
    monkeypatch.setattr(store, "_MOST_NEAREST", 4)
    vectors = np.random.default_rng(0).standard_normal((30, 64))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    with sketches.transaction():
        files = [put(sketches, i, vector, {7: 0.5}) for i, vector in enumerate(vectors)]
    cosines = vectors[:20] @ vectors[0]
    expected = {photo: cosines[photo] for photo in np.argsort(-cosines)[:9].tolist()}
    assert sketches.nearest(vectors[0], 9, range(20)) == pytest.approx(expected, abs=0.01)

    trace = store._quantise(vectors[0])
    assert trace in sketches.file.read_bytes()
    sketches.forget(files[:1])
    sketches.erase_released()
    assert trace not in sketches.file.read_bytes() and set(sketches.with_name(7)) == {*range(1, 30)}


def test_no_photo_is_lost_for_its_large_number(sketches):
    rng = np.random.default_rng(0)
    photos = rng.integers(2**63, size=60).tolist()
    with sketches.transaction():
        for photo in photos:
            put(sketches, photo, rng.standard_normal(16), {})
    assert sketches.nearest(np.ones(16), 60, photos[:40]).keys() == set(photos[:40])


def test_a_long_photo_has_the_best_names_of_its_tiles():
    tiles = [Sketch(np.array([1.0, 0]), {1: 0.2, 2: 0.9}), Sketch(np.array([0, 1.0]), {1: 0.7})]
    vector, names = Sketch.of_tiles(tiles)
    assert vector.tolist() == [0.5, 0.5] and names == {1: 0.7, 2: 0.9}
