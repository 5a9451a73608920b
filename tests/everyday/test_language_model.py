"""The detailed model's design, on small networks with random weights and SmolVLM's tokenizer."""

import pytest
import torch
import transformers
import yaml
from deploy.graphs import PHOTO
from detectron2.engine import DefaultPredictor
from everyday.test_grounded import DECODER, networks, small_config, small_model  # noqa: F401
from helpers import flat, read_json, refusal, run, write_dataset, write_picture
from PIL import Image

from densecap_d2 import (
    DenseCapError,
    DenseCaptioner,
    DenseCapTrainer,
    model_zoo,
    register_densecap_dataset,
)
from densecap_d2.checkpoint import find_model, model_config
from densecap_d2.checkpoint.hub import load_pretrained
from densecap_d2.checkpoint.model_file import save_model
from densecap_d2.config.former import FORMER_DEFAULTS
from densecap_d2.everyday.language_model import Answer, LanguageModel, Question, network, pooled
from densecap_d2.everyday.language_model.crops import with_margin
from densecap_d2.everyday.language_model.questions import Reply, chat_text
from densecap_d2.settings.reading import default_config, load_config

WRITER = "MODEL.DENSECAP.LANGUAGE_MODEL"
OPTIONS = default_config().MODEL.DENSECAP.LANGUAGE_MODEL
CPU, WHOLE = torch.device("cpu"), (0, 0, 96, 64)
SHOWN = {"TEST.SHOWN.SCORE_THRESH": 0.0, "TEST.SHOWN.REGIONS": 4}


@pytest.fixture(scope="module")
def processor():
    return load_pretrained("AutoProcessor", OPTIONS.NAME, "")


@pytest.fixture(scope="module")
def plain(networks, tmp_path_factory):  # noqa: F811
    """A small model like cocg."""
    file = tmp_path_factory.mktemp("plain") / "plain.pth"
    save_model(file, small_model(networks).state_dict(), small_config(networks, SHOWN))
    return file


@pytest.fixture(scope="module")
def reworded(processor, tmp_path_factory):
    """The overrides by which a small language model rewords it."""
    folder, config = (
        tmp_path_factory.mktemp("writer"),
        load_pretrained("AutoConfig", OPTIONS.NAME, ""),
    )
    for part in (config.text_config, config.vision_config):
        part.update({"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1})
        part.num_attention_heads = part.num_key_value_heads = 1
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    options = {"NAME": folder, "MAX_TOKENS": 8, "BATCH_SIZE": 3}
    return flat(
        {f"{DECODER}.NAME": "LanguageModelDecoder"}
        | {f"{WRITER}.{k}": v for k, v in options.items()}
    )


@pytest.fixture(scope="module")
def small(reworded):
    """The small language model."""
    return LanguageModel(reworded[reworded.index(f"{WRITER}.NAME") + 1], "", False, 2)


@pytest.fixture
def answers(monkeypatch):
    """Makes the language model say what a function of the question gives. Returns the calls."""

    def say(text_for, probability=0.5):
        calls = []

        def answer_to(question):
            text = text_for(question)
            shares = tuple(probability * (choice == text) for choice in question.choices)
            return Answer(text, (probability,) * 2, shares=shares)

        def answer(_, picture, questions, device):
            calls.append((picture, questions))
            return [answer_to(question) for question in questions]

        monkeypatch.setattr(LanguageModel, "answer", answer)
        return calls

    return say


def replied(tokenizer, wish, **options):
    """The answer of a network that always goes on with this text."""
    reply = Reply(Question(WHOLE, None, "", **{"most_tokens": 20} | options), tokenizer, ends=[2])
    for token in [*tokenizer.encode(wish, add_special_tokens=False), 2]:
        if reply.answer is None:
            reply.add_token(torch.zeros(50_000).index_fill(0, torch.tensor(token), 11))
    return reply.answer


@pytest.mark.parametrize(
    ("wish", "text"),
    [
        (" A dog runs. Dogs are loyal.", "A dog runs"),
        (" A tag with 3.50 on it. It is red.", "A tag with 3.50 on it"),
        (" Two zebras near St. Paul.", "Two zebras near St. Paul"),
        (" A bus with the number 42. It is red.", "A bus with the number 42"),
        (" A dog", "A dog"),
    ],
)
def test_an_answer_is_one_sentence(processor, wish, text):
    answer = replied(processor.tokenizer, wish)
    assert answer.text == text and answer.is_finished
    assert answer.fluency == pytest.approx(0.545, abs=0.001)


@pytest.mark.parametrize(("limit", "text"), [({"most_tokens": 2}, "A dog"), ({"least": 0.6}, "A")])
def test_a_long_or_doubtful_answer_is_given_up(processor, limit, text):
    answer = replied(processor.tokenizer, " A dog runs far.", **limit)
    assert answer.text == text and not answer.is_finished


def test_a_choice_has_its_share_of_the_choices(processor):
    answer = replied(processor.tokenizer, " blue", choices=("red", "blue"))
    assert answer.text == "blue" and answer.fluency > 0.999
    assert replied(processor.tokenizer, " a", choices=("red", "blue")).fluency == 0.5


def test_a_crop_has_a_margin_and_is_neither_thin_nor_outside():
    def size(box):
        x1, y1, x2, y2 = with_margin(box, (400, 300))
        return round(x2 - x1), round(y2 - y1)

    assert size([100, 100, 200, 200]) == (124, 124)
    assert size([100, 100, 104, 200]) == (62, 124)
    assert size([0, 0, 400, 100]) == (400, 174)
    assert min(size([400, 300, 400, 300])) > 0


def test_a_whole_picture_is_answered_as_transformers_answers(small):
    picture = Image.fromarray(PHOTO).resize((512, 512))
    question = Question((0, 0, 512, 512), None, "What is this?", "It is", 4)
    (ours,) = small.answer(picture, [question], CPU)
    theirs = transformers.AutoModelForImageTextToText.from_pretrained(small.name, dtype=torch.float)
    text = chat_text(small.processor, question)
    inputs = small.processor(text=text, images=[picture], do_resize=False, return_tensors="pt")
    output = theirs.generate(
        **inputs, max_new_tokens=4, output_logits=True, return_dict_in_generate=True
    )
    expected = [logits.softmax(dim=1).max().item() for logits in output.logits]
    assert ours.probabilities == pytest.approx(expected, rel=1e-5)


QUESTIONS = [
    Question(WHOLE, (10, 10, 50, 40), "What is this?", "A", 3),
    Question(WHOLE, (10, 10, 50, 40), "What color is it?", choices=("red", "blue")),
    Question(WHOLE, (40, 20, 90, 60), "What is this?", "A", 5),
    Question((0, 0, 50, 50), None, "What is this?", "A", 2),
]


@pytest.mark.parametrize("model_type", [pooled.MODEL_TYPE, "another"])
def test_a_batch_is_answered_as_each_question_alone(small, monkeypatch, model_type):
    monkeypatch.setattr(network.pooled, "MODEL_TYPE", model_type)
    if model_type == "another":  # Its layers must not be the packed ones.
        monkeypatch.setattr(network, "_network", network._network.__wrapped__)
    picture = Image.fromarray(PHOTO)
    together = small.answer(picture, QUESTIONS, CPU)
    assert [len(answer.probabilities) for answer in together] == [3, 1, 5, 2]
    for question, answer in zip(QUESTIONS, together, strict=True):
        (alone,) = small.answer(picture, [question], CPU)
        assert alone.text == answer.text
        assert alone.probabilities == pytest.approx(answer.probabilities, rel=1e-4)


def test_the_vision_tower_runs_once_for_each_window(small, monkeypatch):
    encode, windows = pooled.encode_window, []
    monkeypatch.setattr(pooled, "encode_window", lambda *a: windows.append(a[-1]) or encode(*a))
    monkeypatch.setattr(pooled, "_QUESTIONS_AT_ONCE", 2)
    small.answer(Image.fromarray(PHOTO), QUESTIONS, CPU)
    assert sorted(windows) == [(0, 0, 50, 50), WHOLE]


def test_a_box_is_pooled_from_its_own_cells(small):
    net = network._network(small.name, "", CPU, torch.float)
    grid = torch.randn(8, 32, 32, generator=torch.Generator().manual_seed(0))
    tokens = pooled._pool(net, grid, (100, 0, 300, 100), (200, 0, 300, 50))
    expected = pooled._pool(net, grid[:, :16, 16:], WHOLE, None)
    assert len(tokens) == 16 and torch.allclose(tokens, expected, atol=1e-6)


def test_only_the_shown_regions_are_worded_after_the_whole_picture(plain, reworded, answers):
    calls = answers(lambda q: "red" if q.choices else "A fine view indeed")
    before = DenseCaptioner.load(plain).describe(PHOTO)
    any_colour = [f"{WRITER}.WITHOUT_COLOUR", [], f"{WRITER}.LEAST_FIT", 0.0]
    captioner = DenseCaptioner.load(plain, overrides=[*reworded, *any_colour])
    after = captioner.describe(PHOTO)
    assert len(calls) == 1 and len(after) == len(before) == 4
    assert after.boxes[0].round().tolist() == [0, 0, *PHOTO.shape[1::-1]] and after.scores[0] == 1
    assert after.boxes[1:].tolist() == before.boxes[:3].tolist()
    names = [caption.partition(" on")[0] for caption in before.captions[:3]]
    assert after.captions[0] == "A fine view indeed."
    assert all(f"red {n}" in c.lower() for n, c in zip(names, after.captions[1:], strict=True))
    assert after.caption_scores == pytest.approx([0.5, *before.caption_scores[:3] / 2])

    predictor = DefaultPredictor(captioner.cfg)
    found = predictor(PHOTO)["instances"]
    assert found.pred_captions == predictor.model.shown(found).pred_captions == after.captions
    assert captioner.describe(PHOTO, caption_thresh=0.5).captions == after.captions[:1]


def test_detectron2s_limits_apply_to_it(plain, reworded, answers):
    answers(lambda _: "A thing of beauty")

    def scores(*limits):
        captioner = DenseCaptioner.load(plain, overrides=[*reworded, *limits])
        predictor = DefaultPredictor(captioner.cfg)
        found, described = predictor(PHOTO)["instances"], captioner.describe(PHOTO)
        assert predictor.model.shown(found).scores.tolist() == pytest.approx(described.scores)
        return found.scores.tolist()

    usual = scores()
    assert scores("TEST.DETECTIONS_PER_IMAGE", 2) == usual[:2] and len(usual) == 4
    assert len(scores("TEST.DETECTIONS_PER_IMAGE", 5)) == 5
    assert scores("MODEL.ROI_HEADS.SCORE_THRESH_TEST", (usual[1] + usual[2]) / 2) == usual[:2]


def test_a_users_prompt_gets_a_free_answer_about_the_original_pixels(plain, reworded, answers):
    calls, picture = answers(lambda _: "it is made of wood"), Image.new("RGB", (3000, 2000), "red")
    picture.paste("blue", (1500, 0, 3000, 2000))
    boxes, prompt = [[2000, 500, 2600, 1500], [200, 500, 800, 1500]], "What is the {name} made of?"
    captioner = DenseCaptioner.load(plain, overrides=[*reworded, f"{WRITER}.PROMPT", prompt])
    result = captioner.describe(picture, boxes=boxes)
    assert result.boxes.tolist() == boxes and result.captions == ["It is made of wood."] * 2
    ((seen, questions),) = calls
    assert seen.size == picture.size
    assert [seen.crop(q.window).getcolors()[0][1] for q in questions] == [(0, 0, 255), (255, 0, 0)]
    assert all(q.box is None and "{" not in q.prompt and "made" in q.prompt for q in questions)


@pytest.mark.parametrize(("logit", "ending"), [(-99.0, " is on a table, with a lid"), (99.0, "")])
def test_a_thing_that_the_detector_does_not_see_is_cut(plain, reworded, answers, logit, ending):
    answers(lambda _: "A big red box is on a table, with a lid")
    captioner = DenseCaptioner.load(plain, overrides=[*reworded, f"{WRITER}.ABSENT_LOGIT", logit])
    assert captioner.describe(PHOTO, top_k=1).captions == [f"A big red box{ending}."]


@pytest.mark.parametrize(
    ("probability", "caption"),
    [(0.9, 'A notice, with the text "Parking allowed. Except Mondays".'), (0.3, "A notice.")],
)
def test_alt_text_quotes_a_text_or_leaves_it_out(plain, reworded, answers, probability, caption):
    sentence, text = (
        "A notice says that parking is allowed on Mondays",
        "Parking allowed. Except Mondays",
    )
    answers(lambda question: text if question.opening.endswith('"') else sentence, probability)
    captioner = DenseCaptioner.load(plain, overrides=reworded)
    assert captioner.describe(PHOTO, top_k=1).captions == [caption]


def test_a_network_from_a_folder_words_a_picture(plain, reworded, tmp_path, capsys):
    photo, result = write_picture(tmp_path / "photo.png"), tmp_path / "regions.json"
    outputs = "--json", result, "--html", tmp_path / "page.html"
    run("predict", photo, "--model", plain, *outputs, *reworded, "TEST.SHOWN.DISTINCT", False)
    assert [row["caption"][-1] for row in read_json(result)] == ["."] * 4
    assert "no effect" not in capsys.readouterr().err


def test_a_config_of_the_last_release_gets_todays_questions(plain, tmp_path):
    old = {"PROMPT": FORMER_DEFAULTS[f"{WRITER}.PROMPT"], "MIN_WORDS": 5, "PICTURE_PROMPT": "Mine."}
    contents = torch.load(plain)
    config = yaml.safe_load(contents["config"])
    config["MODEL"]["DENSECAP"]["LANGUAGE_MODEL"] = old
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    torch.save(contents | {"config": file.read_text()}, tmp_path / "old.pth")
    for cfg in (load_config(str(file)), model_config(tmp_path / "old.pth")):
        options = cfg.MODEL.DENSECAP.LANGUAGE_MODEL
        assert (options.PROMPT, options.PICTURE_PROMPT) == ("", "Mine.")
        assert "MIN_WORDS" not in options
    (cfg := default_config()).merge_from_file(str(file))
    assert "MIN_WORDS" not in cfg.MODEL.DENSECAP.LANGUAGE_MODEL


def test_a_model_that_reads_no_pictures_is_refused(plain, reworded, processor, tmp_path):
    processor.tokenizer.save_pretrained(tmp_path)
    captioner = DenseCaptioner.load(plain, overrides=[*reworded, f"{WRITER}.NAME", str(tmp_path)])
    with pytest.raises(DenseCapError, match=rf"{WRITER}\.NAME"):
        captioner.describe(PHOTO)


def test_a_folder_without_the_tokenizers_words_is_refused(processor, tmp_path):
    processor.save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(DenseCapError, match="Cannot load"):
        load_pretrained("AutoProcessor", str(tmp_path), "NAME")


def test_the_shipped_one_is_a_config_for_cocgs_file(tmp_path, monkeypatch, plain):
    assert find_model("detailed") == find_model("cocg")
    for cfg in (model_config("detailed"), model_zoo.get_config("detailed", trained=True)):
        assert cfg.MODEL.DENSECAP.DECODER.NAME == "LanguageModelDecoder"
        assert find_model(cfg.MODEL.WEIGHTS) == find_model("cocg")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "detailed").symlink_to(plain)  # A user's own file of that name comes first.
    assert model_config("detailed").MODEL.DENSECAP.DIM == 16


def test_commands_that_need_weights_say_that_they_do_not_take_it(tmp_path):
    data, output = (
        write_dataset(tmp_path / "data", {1: [(5, 5, 50, 50, "a dog")]}),
        tmp_path / "out",
    )
    for command in (
        ["train", "--config-file", "detailed", "--data", data, "OUTPUT_DIR", output],
        ["finetune", data, "--model", "detailed", "--output", output],
        ["export", "detailed", "--output", output / "model.onnx"],
    ):
        assert f"`{command[0]}` does not take the detailed model" in refusal(*command)
    register_densecap_dataset("mine", data)
    cfg = model_zoo.get_config("detailed")
    cfg.DATASETS.TRAIN, cfg.OUTPUT_DIR = ("mine_train",), str(output)
    with pytest.raises(DenseCapError, match="does not take the detailed model"):
        DenseCapTrainer(cfg)
    assert not output.exists()
