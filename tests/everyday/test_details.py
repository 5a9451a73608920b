"""Which questions the detailed model asks, which answers it keeps, and how it words them."""

import pytest
import torch

from densecap_d2.everyday.describers.articles import with_article
from densecap_d2.everyday.describers.details import Subject, compose
from densecap_d2.everyday.describers.language_model import LanguageModelDescriber
from densecap_d2.everyday.describers.templates import Templates, close_gaps
from densecap_d2.everyday.describers.tidying import (
    before_any_report,
    whole_clauses,
    without_absent_things,
)
from densecap_d2.everyday.hues import MEASURED
from densecap_d2.everyday.language_model import Answer
from densecap_d2.everyday.lexicon import NAME, OTHER, Lexicon
from densecap_d2.settings.reading import default_config
from densecap_d2.structures import END, Names

NAMES = ["apple", "beeper", "bird", "blorp", "bus", "horse", "jeans", "leg", "man", "pasta"]
NAMES += ["shirt", "sign", "sky", "table", "watch"]
WORDS = [NAME, OTHER, *["a", "an", "of", "on", "piece", "playing", "red", "very", "with"]]
HEAD = default_config().MODEL.DENSECAP
LEXICON = Lexicon(
    {"words": WORDS, "tokenizer": "unicode", "names": ["person", *NAMES], "taught": ["blorp"]},
    HEAD.DECODER.KINDS,
)
DESCRIBER = LanguageModelDescriber(HEAD.LANGUAGE_MODEL, LEXICON)
BOX, WINDOW, CROP = (10, 10, 50, 50), (0, 0, 100, 100), (5, 5, 55, 55)


def subject(name, link="", **changes):
    logits = torch.zeros(len(LEXICON.names))
    known = set(), set(), dict.fromkeys(MEASURED, 1.0)
    usual = Subject(name, link, 0.9, BOX, WINDOW, CROP, 0.16, False, True, logits, *known)
    return usual._replace(**changes)


def answer_of_colours(shares):
    best = max(shares, key=shares.get)
    return Answer(best, (shares[best],), shares=tuple(shares.get(c, 0.0) for c in MEASURED))


def caption(subject, probability=0.99, **texts):
    """The caption if the model gives these answers, each of which must have been asked for."""
    assert texts.keys() <= DESCRIBER.details.questions(subject).keys()
    if isinstance(texts.get("colour"), str):
        texts["colour"] = answer_of_colours({texts["colour"]: probability})
    answers = {
        topic: text if isinstance(text, Answer) else Answer(text, (probability,) * 4)
        for topic, text in texts.items()
    }
    return compose(subject, DESCRIBER.keep(answers, subject))


@pytest.mark.parametrize(
    ("about", "topics"),
    [
        (subject("man", "on the table"), {"action", "clothes", "link"}),
        (subject("man", area=0.002), set()),
        (subject("leg", "of a man"), set()),
        (subject("bird"), {"colour", "action", "finer_name"}),
        (subject("beeper", score=0.3), {"colour", "other_name"}),
        (subject("blorp", score=0.3), {"colour"}),
        (subject("sign"), {"colour", "text"}),
    ],
)
def test_only_questions_that_suit_a_region_are_asked(about, topics):
    assert DESCRIBER.details.questions(about).keys() == topics


def test_a_text_is_read_from_a_crop_and_a_colour_from_pooled_features():
    asked = DESCRIBER.details.questions(subject("sign"))
    assert asked["text"][:2] == (CROP, None) and asked["colour"][:2] == (WINDOW, BOX)


@pytest.mark.parametrize(
    ("about", "answers", "sure", "doubtful"),
    [
        (
            subject("apple", "on the table"),
            {"colour": "red", "link": "Yes"},
            "a red apple on the table",
            "an apple",
        ),
        (subject("pasta", "on the table"), {"colour": "red", "link": "No"}, "red pasta", "pasta"),
        (subject("sky"), {"colour": "blue"}, "the blue sky", "the sky"),
        (
            subject("man", "on the horse"),
            {"action": "riding a horse", "clothes": "a red shirt", "link": "Yes"},
            "a man in a red shirt riding a horse",
            "a man",
        ),
        (
            subject("man", "holding an apple"),
            {"action": "standing", "link": "Yes"},
            "a man standing and holding an apple",
            "a man",
        ),
        (subject("bird"), {"finer_name": "goldfinch"}, "a bird (a goldfinch)", "a bird"),
        (subject("bus"), {"finer_name": "school bus"}, "a school bus", "a bus"),
        (subject("beeper", score=0.3), {"other_name": "three watches"}, "a watch", "a beeper"),
        (
            subject("sign"),
            {"text": "Parking allowed.\nExcept Mondays"},
            'a sign that says "Parking allowed. Except Mondays"',
            "a sign",
        ),
    ],
)
def test_an_answer_is_kept_only_if_it_is_confident(about, answers, sure, doubtful):
    assert caption(about, 0.99, **answers) == sure
    assert caption(about, 0.1, **answers) == doubtful


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("sitting on a horse", "a man sitting"),
        ("holding a horse", "a man"),
        ("looking at the camera", "a man"),
        ("wearing a shirt", "a man"),
        ("a doctor", "a man"),
        (Answer("standing in front of a", (0.9,) * 5, False), "a man standing"),
    ],
)
def test_an_action_is_whole_and_names_nothing_absent(action, expected):
    assert caption(subject("man", absent={"horse"}), action=action) == expected


def test_a_name_is_not_overruled_by_a_neighbours_or_against_the_detector():
    weak = subject("beeper", score=0.3)
    logits = weak.logits.index_fill(0, torch.tensor(LEXICON.names.ids["beeper"]), 5)
    for about in (weak._replace(others={"watch"}), weak._replace(logits=logits)):
        assert caption(about, other_name="a watch") == "a beeper"
    assert caption(weak, other_name="a man") == "a beeper"


def test_a_text_that_was_cut_off_says_so():
    cut = Answer("Parking allowed. Exc", (0.9,) * 5, False)
    assert caption(subject("sign"), text=cut) == 'a sign that says "Parking allowed. …"'


@pytest.mark.parametrize(
    ("answer", "is_finished", "phrase"),
    [
        ("This image shows a dog on a sofa", True, "a dog on a sofa"),
        ("A close-up shot of a red rose", True, "a red rose"),
        ("In this picture we can see a bus", True, "a bus"),
        ("A black and white photo of a train", True, "a train"),
        ("A woman taking a photo of a bus", True, "A woman taking a photo of a bus"),
        ("A picture on the wall of a room", True, "A picture on the wall of a room"),
        (
            "A man in a hat is sitting on a bench next to a",
            False,
            "A man in a hat is sitting on a bench",
        ),
        ("A white plate is on the big round", False, "A white plate"),
        ("A tall man wearing a red, blue, and white", False, "A tall man"),
        ("A very very very", False, ""),
        ("A knife, a plate, a bowl, a plate, a plate, a", False, "A knife, a plate, a bowl"),
    ],
)
def test_alt_text_is_whole_and_does_not_speak_of_the_picture(answer, is_finished, phrase):
    assert whole_clauses(Answer(answer, (1,), is_finished)) == phrase


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("A sign says that parking is free", "A sign"),
        ("A sign on a pole that indicates an exit", "A sign on a pole"),
        ('A cake with "Happy', "A cake"),
        ("A page with the words no entry", "A page"),
        ("A man reading a book by a warning sign", None),
    ],
)
def test_a_text_is_never_reworded(text, kept):
    assert before_any_report(text) == (kept or text, kept is not None)


def test_a_colour_is_no_absent_thing():
    names, absent = Names(["dog", "orange", "van"]), {"dog", "orange"}
    assert without_absent_things("An orange van next to a dog", names, absent) == "An orange van"


@pytest.mark.parametrize(
    "phrase",
    [
        "pasta",
        "red wine",
        "sunglasses",
        "skis",
        "a bus",
        "a glass",
        "a camera lens",
        "a wine glass",
        "brown coffee",
        "an hourglass",
        "a urinal",
        "an orange",
        "men",
    ],
)
def test_a_name_gets_the_article_that_it_takes(phrase):
    assert with_article(phrase.removeprefix("an ").removeprefix("a ")) == phrase


@pytest.mark.parametrize(
    ("template", "name", "other", "expected"),
    [
        ("a <name> on a <other>", "pasta", "apple", "pasta on an apple"),
        ("a very red <name>", "jeans", "man", "very red jeans"),
        ("a piece of <name>", "pasta", "man", "a piece of pasta"),
        ("a <name> with <other>", "man", "jeans", "a man with jeans"),
        ("a <name> with a red <other>", "man", "jeans", "a man with red jeans"),
        ("a <name> playing a", "man", "apple", "a man playing"),
    ],
)
def test_the_lstms_captions_get_it_too(template, name, other, expected):
    templates, ids = Templates(LEXICON), LEXICON.names.ids
    tokens = torch.tensor([[*map(LEXICON.vocabulary.ids.get, template.split()), END]])
    for slot, word in ((NAME, name), (OTHER, other)):
        tokens = templates.fill_in(tokens, slot, torch.tensor([ids[word]]))
    (row,) = close_gaps(tokens).tolist()
    assert " ".join(templates.token_texts[token] for token in row[: row.index(END)]) == expected


@pytest.mark.parametrize(
    ("shares", "hues", "expected"),
    [
        ({"blue": 0.9}, {"blue": 0.8}, "the blue sky"),
        ({"blue": 0.9}, {"blue": 0.02, "gray": 0.9}, "the sky"),
        ({"blue": 0.55, "gray": 0.4}, {"blue": 0.1, "gray": 0.9}, "the gray sky"),
        ({"blue": 0.7, "gray": 0.25}, {"gray": 1.0}, "the sky"),
    ],
)
def test_the_model_and_the_pixels_must_agree_on_a_colour(shares, hues, expected):
    about = subject("sky", hues=dict.fromkeys(MEASURED, 0.0) | hues)
    assert caption(about, colour=answer_of_colours(shares)) == expected


@pytest.mark.parametrize(
    ("action", "link", "expected"),
    [
        ("standing", "riding a horse", "a man riding a horse"),
        ("riding", "riding a horse", "a man riding a horse"),
        ("standing", "sitting on a horse", "a man standing"),
        ("smiling", "riding a horse", "a man smiling"),
    ],
)
def test_a_confirmed_link_replaces_only_an_action_that_says_less(action, link, expected):
    assert caption(subject("man", link), action=action, link="Yes") == expected
