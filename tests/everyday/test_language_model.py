"""The detailed model's design, on small networks with random weights and SmolVLM's tokenizer."""

import pytest
import torch
import transformers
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
from densecap_d2.everyday.describers.language_model import crop
from densecap_d2.everyday.describers.tidying import whole_phrase, without_absent_things
from densecap_d2.everyday.describers.writer import Answer, Guide, Spelling, Writer
from densecap_d2.settings.reading import default_config
from densecap_d2.structures import Names

WRITER = "MODEL.DENSECAP.LANGUAGE_MODEL"
OPTIONS = default_config().MODEL.DENSECAP.LANGUAGE_MODEL
SHOWN = {"TEST.SHOWN.SCORE_THRESH": 0.0, "TEST.SHOWN.REGIONS": 4}


@pytest.fixture(scope="module")
def processor():
    return load_pretrained("AutoProcessor", OPTIONS.NAME, "")


@pytest.fixture(scope="module")
def spelling(processor):
    return Spelling(processor.tokenizer)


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


@pytest.fixture
def answers(monkeypatch):
    """Makes the language model say what a function of the name gives. Returns its questions."""

    def say(text_for, fluency=0.5):
        asked = []

        def answer(_, questions, device):
            asked.extend(questions)
            return [Answer(text_for(question.name), fluency) for question in questions]

        monkeypatch.setattr(Writer, "answer", answer)
        return asked

    return say


def guided(spelling, name, *wishes):
    """What a network says that always goes on with the first of these texts that it can."""
    guide = Guide(spelling, name, OPTIONS, ends=[2])
    while not guide.is_done and len(guide.tokens) < 20:
        logits = torch.zeros(50_000)
        for rank, tokens in reversed(list(enumerate(map(spelling.next_word, wishes)))):
            if tokens[: len(guide.tokens)] == guide.tokens:
                logits[tokens[len(guide.tokens)]] = 50 - rank
        guide.choose(logits)
    return guide.answer()


@pytest.mark.parametrize(
    ("name", "wishes"),
    [
        ("toilet", ["A cat sits on the toilet.", "A white toilet with a cat."]),
        ("snow", ["The snowboarder is in the air.", "The snow is deep and white."]),
        ("fire hydrant", ["A red fire hydrant.", "A red fire hydrant by a wall."]),
        ("cup", ["A large old red paper cup.", "A large old red cup of tea."]),
        ("tree", ["The tree looks like a giant.", "The tree looks tall and green."]),
        ("sign", ['The sign says "STOP".']),
        ("sign", ['The sign says "$3.50".']),
        ("paper towel", ["A white paper towel on a roll."]),
        ("blackboard", ["A blackboard on a wall."]),
        ("", ["Two zebras graze near St. Paul."]),
    ],
)
def test_an_answer_keeps_to_its_name_and_is_one_sentence_that_says_enough(spelling, name, wishes):
    answer = guided(spelling, name, *(f"{wish} They are large." for wish in wishes))
    assert whole_phrase(answer.text) == wishes[-1][:-1]
    assert 0.5 < answer.fluency <= 1


@pytest.mark.parametrize(
    ("answer", "phrase"),
    [
        ("A dog on a sofa. Dogs are loyal.", "A dog on a sofa"),
        ("This image shows a dog on a sofa.", "a dog on a sofa"),
        ("A close-up of a red rose.", "a red rose"),
        ("In this picture we can see a bus.", "a bus"),
        ("A black and white photo of a train.", "a train"),
        ("The cup in this photo is white.", "The cup is white"),
        ("The sky is cloudy in this black and white photo.", "The sky is cloudy"),
        ("A red sign is on the right side of the image.", "A red sign"),
        ("A woman is talking in a black and white photo.", "A woman is talking"),
        ("In an old photo, a woman is talking.", "a woman is talking"),
        ("A man in a photo on the wall.", "A man in a photo on the wall"),
        ("A boy in the picture frame.", "A boy in the picture frame"),
        ("A picture on the wall of a room.", "A picture on the wall of a room"),
        ("A man in a hat is sitting on a bench next to a", "A man in a hat is sitting on a bench"),
        ("A white plate is on the big round", "A white plate"),
        ("A woman taking a photo of a bus.", "A woman taking a photo of a bus"),
        ("A tall man wearing a red, blue, and white", "A tall man"),
        ("A man in a hat and a very", "A man in a hat"),
        ("A very very very", ""),
        ('A sign that says "STOP."', 'A sign that says "STOP"'),
        ('A sign that says "Stop. Wait', 'A sign that says "Stop"'),
        ('A sign that says "library.".', 'A sign that says "library"'),
        ("A tag with 3.50 on it.", "A tag with 3.50 on it"),
        ("The tail is fluffy and fluffy.", "The tail is fluffy"),
        ("A knife, a plate, a bowl, a plate, a plate, a", "A knife, a plate, a bowl"),
        ("A black cat that is white and black.", "A black cat that is white and black"),
        ('A sign that says "Go, go, go".', 'A sign that says "Go, go, go"'),
    ],
)
def test_a_caption_is_whole_and_does_not_speak_of_the_picture(answer, phrase):
    assert whole_phrase(answer) == phrase


def test_a_definition_is_no_caption():
    assert whole_phrase("A collar is a piece of clothing worn around the neck.", "collar") == ""
    assert whole_phrase("The collar is a bright red.", "collar") == "The collar is a bright red"


def test_a_region_that_is_a_picture_keeps_its_name():
    assert whole_phrase("A picture of a dog in this photo.", "picture") == "A picture of a dog"


@pytest.mark.parametrize("text", ["An orange and white van", 'A van with the word "dog" on it'])
def test_a_colour_or_a_quoted_word_is_no_absent_thing(text):
    names, absent = Names(["dog", "orange", "van"]), {"dog", "orange"}
    assert without_absent_things(text, names, absent) == text
    assert without_absent_things("A white van next to a dog", names, absent) == "A white van"


def test_a_crop_has_a_margin_and_is_neither_thin_nor_outside():
    picture = Image.new("RGB", (400, 300))
    assert crop(picture, [100, 100, 200, 200], 0.1).size == (120, 120)
    assert crop(picture, [100, 100, 104, 200], 0.1).size == (60, 120)
    assert crop(picture, [0, 0, 400, 100], 0.1).size == (400, 170)
    assert min(crop(picture, [400, 300, 400, 300], 0.1).size) > 0


def test_only_the_shown_regions_are_worded_after_the_whole_picture(plain, reworded, answers):
    asked = answers(lambda name: f"A fine {name or 'view'} indeed.")
    before = DenseCaptioner.load(plain).describe(PHOTO)
    captioner = DenseCaptioner.load(plain, overrides=reworded)
    after = captioner.describe(PHOTO)
    assert len(asked) == len(after) == len(before) == 4
    assert after.boxes[0].round().tolist() == [0, 0, *PHOTO.shape[1::-1]] and after.scores[0] == 1
    assert after.boxes[1:].tolist() == before.boxes[:3].tolist()
    names = [caption.partition(" on")[0] for caption in before.captions[:3]]
    assert after.captions == [f"A fine {name} indeed." for name in ["view", *names]]
    assert after.caption_scores == pytest.approx([0.5, *before.caption_scores[:3] / 2])
    assert all(name in question.prompt for name, question in zip(names, asked[1:], strict=True))

    predictor = DefaultPredictor(captioner.cfg)
    found = predictor(PHOTO)["instances"]
    assert found.pred_captions == predictor.model.shown(found).pred_captions == after.captions
    assert captioner.describe(PHOTO, caption_thresh=0.5).captions == after.captions[:1]


def test_detectron2s_limits_apply_to_it(plain, reworded, answers):
    answers(lambda _: "A thing of beauty.")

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


def test_the_language_model_sees_each_given_box_in_rgb(plain, reworded, answers):
    asked, picture = answers(lambda _: "A thing of beauty."), Image.new("RGB", (300, 200), "red")
    picture.paste("blue", (150, 0, 300, 200))
    boxes = [[200, 50, 260, 150], [20, 50, 80, 150]]
    result = DenseCaptioner.load(plain, overrides=reworded).describe(picture, boxes=boxes)
    assert result.boxes.tolist() == boxes and result.captions == ["A thing of beauty."] * 2
    assert [q.crop.getcolors()[0][1] for q in asked] == [(0, 0, 255), (255, 0, 0)]


def test_the_plain_caption_stands_in_for_a_doubtful_one(plain, reworded, answers):
    answers(lambda _: "A thing of beauty.", fluency=0.1)
    before, after = (
        DenseCaptioner.load(plain, overrides=overrides).describe(PHOTO, boxes=[[9, 9, 99, 99]])
        for overrides in ([], reworded)
    )
    assert after.captions == [f"{before.captions[0].capitalize()}."]
    assert after.caption_scores == before.caption_scores


@pytest.mark.parametrize(("logit", "ending"), [(-99.0, " is on a table, with a lid"), (99.0, "")])
def test_a_thing_that_the_detector_does_not_see_is_cut(plain, reworded, answers, logit, ending):
    answers(lambda _: "A big red box is on a table, with a lid.")
    captioner = DenseCaptioner.load(plain, overrides=[*reworded, f"{WRITER}.ABSENT_LOGIT", logit])
    assert captioner.describe(PHOTO, top_k=1).captions == [f"A big red box{ending}."]


def test_a_network_from_a_folder_words_a_batch_as_it_words_each(plain, reworded, tmp_path, capsys):
    photo = write_picture(tmp_path / "photo.png")
    options = [*reworded, f"{WRITER}.LEAST_FLUENCY", 0, "TEST.SHOWN.DISTINCT", False]
    for size in (1, 3):
        outputs = "--json", tmp_path / f"{size}.json", "--html", tmp_path / "page.html"
        run("predict", photo, "--model", plain, *outputs, *options, f"{WRITER}.BATCH_SIZE", size)
    alone, together = ([r["caption"] for r in read_json(tmp_path / f"{n}.json")] for n in (1, 3))
    assert alone == together and len(alone) == 4
    assert all(caption.endswith(".") for caption in alone)
    assert "no effect" not in capsys.readouterr().err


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
