"""The fast model. These download its backbone."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import skimage
import torch
from detectron2.engine import DefaultPredictor
from detectron2.structures import Boxes
from helpers import flat, refusal, run, write_dataset

from densecap_d2 import DenseCapError, DenseCaptioner, model_zoo
from densecap_d2.checkpoint import local_path
from densecap_d2.everyday.backbones import base_siglip
from densecap_d2.everyday.backbones.hub_vit import HubViT
from densecap_d2.everyday.lexicon import learn_vocabulary
from densecap_d2.everyday.networks import siglip
from densecap_d2.everyday.retriever.phrases import singular_of
from densecap_d2.io.pictures import read_picture
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Corpus

CPU = torch.device("cpu")
PHOTOS = {
    name: Path(skimage.data_dir, file)
    for name, file in [
        ("cat", "chelsea.png"),
        ("cup", "coffee.png"),
        ("woman", "astronaut.png"),
        ("motorcycle", "motorcycle_left.png"),
    ]
}


@pytest.fixture(scope="module")
def captioner():
    return DenseCaptioner.load("general", "cpu")


def test_it_is_small_knows_many_words_and_runs_in_the_stock_predictor(captioner):
    assert local_path("general").stat().st_size <= 20e6
    assert len(captioner.model.describer.lexicon.vocabulary.words) >= 4000
    cfg = model_zoo.get_config("general", trained=True)
    cfg.MODEL.DEVICE = "cpu"
    assert cfg.TEST.SHOWN == captioner.cfg.TEST.SHOWN
    found = DefaultPredictor(cfg)(read_picture(PHOTOS["cup"]))["instances"]
    assert found.pred_captions == captioner.describe(PHOTOS["cup"], keep_all=True).captions


@pytest.mark.parametrize("name", ["cat", "motorcycle"])
def test_it_names_what_a_photo_shows(captioner, name):
    captions = captioner.describe(PHOTOS[name]).captions
    assert any(name in caption.split() for caption in captions[:3])


@pytest.mark.parametrize("beam_size", [1, 3])
def test_no_caption_has_a_mark_a_loop_or_the_wrong_article(captioner, beam_size):
    captions = captioner.describe(PHOTOS["woman"], keep_all=True, beam_size=beam_size).captions
    assert len(captions) > 20
    for caption in captions:
        words = [word for word in caption.split() if word not in ("a", "an", "the")]
        assert words and len(set(words)) == len(words) and "<" not in caption
        assert not re.search(r"\b(a|an|the)$", caption)


def test_a_threshold_hides_doubtful_captions(captioner):
    photo = PHOTOS["motorcycle"]
    every = captioner.describe(photo, score_thresh=0.1)
    middle = float(np.median(every.caption_scores)) + 1e-4
    sure = captioner.describe(photo, score_thresh=0.1, caption_thresh=middle)
    pairs = zip(every.captions, every.caption_scores, strict=True)
    assert sure.captions == [caption for caption, score in pairs if score >= middle] != []
    assert captioner.describe(photo, boxes=every.boxes[:1], caption_thresh=1).captions == [""]
    assert "from 0 to 1" in refusal("predict", photo, "--caption-thresh", 50)


def test_search_takes_any_phrase_and_can_find_nothing(captioner):
    photos = list(PHOTOS.values())
    assert "espresso" not in captioner.model.describer.lexicon.vocabulary.ids
    for phrase, name in [("an espresso", "cup"), ("a tabby cat", "cat"), ("a spacesuit", "woman")]:
        assert captioner.search(photos, phrase, top_k=1)[0].file_name == str(PHOTOS[name])
    assert captioner.search(photos, "a giraffe") == []
    assert len(captioner.search(photos, "a giraffe", top_k=3, score_thresh=-99)) == 3
    with pytest.raises(DenseCapError, match="no words"):
        captioner.find(photos[0], " ?")


@pytest.mark.parametrize("phrase", ["a person", "a woman", "people"])
def test_search_finds_people(captioner, phrase):
    hits = captioner.search([PHOTOS["cup"], PHOTOS["woman"]], phrase)
    assert {hit.file_name for hit in hits} == {str(PHOTOS["woman"])}


def test_an_explanation_follows_the_caption(captioner):
    box = [150, 20, 450, 300]
    explanation = captioner.explain(PHOTOS["cup"], box)
    assert [" ".join(explanation.words)] == captioner.describe(PHOTOS["cup"], boxes=[box]).captions


@torch.no_grad()
def test_pooling_is_siglips_own_head_on_the_patches_in_the_box():
    ours = siglip.Siglip("google/siglip-base-patch16-224", "", bfloat16=False, sharpness=1.0)
    patches = torch.randn(768, 3, 5)
    found = ours.embed_regions(ours.pool(patches, Boxes(torch.tensor([[16, 0, 64, 32]]))))
    expected = ours._net.vision_model.head(patches[:, :2, 1:4].flatten(1).T[None])
    torch.testing.assert_close(found, expected / expected.norm(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(224, 224), (48, 96)])
def test_our_trunk_gives_what_transformers_gives(size):
    options, images = {"name": base_siglip.NAME, "layers": [6, 12]}, torch.rand(1, 3, *size) - 0.5
    ours, theirs = base_siglip.BaseSiglip(**options), HubViT(**options)
    assert (ours.width, ours.pixels) == (theirs.width, theirs.pixels)
    torch.testing.assert_close(ours(images), theirs(images), atol=5e-3, rtol=0)


def test_scores_are_summed_in_float32_under_mixed_precision(captioner):
    namer = captioner.model.finder.namer
    embeddings = torch.nn.functional.normalize(torch.randn(5, 768))
    expected = namer.rivals(embeddings)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(namer.rivals(embeddings), expected)


def test_a_damaged_or_unwritable_cache_of_texts_is_skipped(captioner, tmp_path, caplog):
    embed = partial(captioner.model.finder.namer.siglip.embed_texts, ["a cat"], CPU)
    expected = embed(cache=tmp_path)
    (file,) = tmp_path.rglob("*.sqlite")
    file.write_bytes(file.read_bytes()[:200])
    assert embed(cache=tmp_path).equal(expected) and "is damaged" in caplog.text
    assert embed(cache=file).equal(expected) and "cannot be used" in caplog.text


def test_text_files_teach_it_words_and_it_keeps_the_old_ones(captioner, tmp_path):
    data = write_dataset(tmp_path / "data", {1: [(5, 5, 50, 50, "a blorp")]}, size=(256, 32))
    (tmp_path / "names.txt").write_text("Egyptian Mau\r\n\r\n", "utf-16")
    (tmp_path / "phrases.txt").write_text("a snoozing egyptian mau\n")
    options = {f"INPUT.DENSECAP.{k}": tmp_path / f"{k.lower()}.txt" for k in ("NAMES", "PHRASES")}
    options |= {"MODEL.WEIGHTS": "general", "SOLVER.MAX_ITER": 2, "SOLVER.IMS_PER_BATCH": 1}
    options |= {"SOLVER.FEATURE_CACHE": tmp_path / "cache", "OUTPUT_DIR": tmp_path / "run"}
    run(
        "train",
        "--config-file",
        "general_siglip",
        "--data",
        data,
        *flat(options),
        "DATASETS.TEST",
        (),
    )

    taught = DenseCaptioner.load(tmp_path / "run", "cpu")
    old, new = (c.model.describer.lexicon for c in (captioner, taught))
    before, after = (c.model.finder.namer for c in (captioner, taught))
    assert new.names.names == [*old.names.names, "egyptian mau", "blorp"]
    assert new.vocabulary.words[: len(old.vocabulary.words)] == old.vocabulary.words
    assert (
        "snoozing" in new.vocabulary.ids
        and "loss_phrases" in (tmp_path / "run/log.txt").read_text()
    )
    assert after.vectors[:-2].equal(before.vectors)
    expected = after.siglip.embed_texts(["a egyptian mau"], CPU)[0]
    assert after.vectors[-2] @ expected > 0.99


def test_a_word_too_rare_for_the_vocabulary_becomes_no_name():
    cfg = load_config("general_siglip", ["MODEL.WEIGHTS", "general"])
    cfg.INPUT.DENSECAP.MIN_WORD_COUNT = 2
    corpus = Corpus(lambda: ["a blorp", "a blorp", "a woamn"], Counter)
    assert learn_vocabulary(cfg, corpus)["taught"] == ["blorp"]


def test_only_the_naming_decoder_takes_text_files(few_scenes, tmp_path):
    options = "INPUT.DENSECAP.PHRASES", "phrases.txt", "OUTPUT_DIR", tmp_path
    message = refusal("train", "--config-file", "cocg_scenes", "--data", few_scenes, *options)
    assert "general_siglip" in message


def test_without_the_network_the_message_says_what_to_do(monkeypatch):
    def offline(*_, **__):
        raise OSError("We couldn't connect to 'https://huggingface.co'")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    base_siglip._ready.cache_clear()
    message = refusal("predict", PHOTOS["cat"], "--model", "general")
    assert "huggingface.co on first use" in message and "MODEL.VIT.NAME" in message


def test_a_names_article_follows_its_sound(captioner):
    templates = captioner.model.describer.templates
    takes_an = {"hourglass": 1, "umbrella": 1, "urn": 1, "apple": 1, "urinal": 0, "unicycle": 0}
    assert {name: templates.takes_an[templates.names.ids[name]] for name in takes_an} == takes_an


def test_a_plural_is_searched_by_the_name_of_its_things(captioner):
    lexicon = captioner.model.describer.lexicon
    names = {"skies": "sky", "puppies": "puppy", "cookies": "cookie", "buses": "bus"}
    names |= {"men": "man", "skis": "skis", "jeans": "jeans", "glasses": "glasses"}
    assert {word: singular_of(word, lexicon) for word in names} == names
