"""The LSTM says no colour, verb or link that is improbable, or that the picture belies."""

import pytest
import torch

from densecap_d2.everyday.describers.common_sense import CommonSense
from densecap_d2.everyday.describers.restraint import Restraint
from densecap_d2.everyday.describers.templates import Templates
from densecap_d2.everyday.hues import MEASURED
from densecap_d2.everyday.lexicon import NAME, Lexicon
from densecap_d2.everyday.regions import Named, Objects
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import END

NAMES = ["baseball", "building", "cat", "flag", "hand", "horse", "man", "person", "pizza", "racket"]
NAMES += ["skier"]
WORDS = [NAME, "blue", "held", "of", "on", "red", "riding", "tennis", *NAMES]
LEXICON = Lexicon({"words": WORDS, "tokenizer": "unicode", "names": NAMES}, ["person, man"])
IDS = LEXICON.vocabulary.ids | {"end": END}
SHIPPED = load_config("cocg_siglip").MODEL.DENSECAP.DECODER


def restraint(threshold=0.0):
    options = SHIPPED.clone()
    options.defrost()
    options.COLOUR_THRESH = options.VERB_THRESH = threshold
    return Restraint(options, LEXICON)


def ids(*names):
    return torch.tensor([LEXICON.names.ids.get(name, -1) for name in names])


def region(name, **known):
    box = torch.tensor([[0.0, 0, 50, 100]])
    return Named(box, None, ids(name), None, None, None, **known)


def next_token(chances, threshold=0.0, ruled_out=()):
    probabilities = torch.full((1, len(LEXICON.vocabulary)), 0.01)
    probabilities[0, [IDS[token] for token in chances]] = torch.tensor([*chances.values()])
    is_out = torch.tensor([[token in ruled_out for token in LEXICON.vocabulary.tokens]])
    restraint(threshold)(log_probs := probabilities.log(), is_out)
    return log_probs.argmax()


def words_in(row):
    return {word for word in WORDS if row[IDS[word]]}


@pytest.mark.parametrize(
    ("chances", "threshold", "word"),
    [
        ({"red": 0.6, NAME: 0.3}, 0.5, "red"),
        ({"red": 0.4, NAME: 0.3}, 0.5, NAME),
        ({"red": 0.4, NAME: 0.3}, 0.0, "red"),
        ({"riding": 0.6, "on": 0.3}, 0.5, "riding"),
        ({"riding": 0.4, "on": 0.3}, 0.5, "end"),
        ({"riding": 0.3, "on": 0.4}, 0.5, "on"),
        ({"building": 0.4, "on": 0.3}, 0.5, "building"),
    ],
)
def test_a_guess_is_left_out(chances, threshold, word):
    assert next_token(chances, threshold) == IDS[word]


@pytest.mark.parametrize(
    ("chances", "word"),
    [
        ({"on": 0.6, "of": 0.3}, "end"),
        ({"on": 0.3, "of": 0.6}, "of"),
        ({"red": 0.6, NAME: 0.3}, NAME),
    ],
)
def test_a_caption_ends_at_an_absurd_link_but_goes_on_without_a_false_colour(chances, word):
    assert next_token(chances, ruled_out=["on", "red"]) == IDS[word]


@pytest.mark.parametrize(("name", "barred"), [("man", set()), ("building", {"blue", "red"})])
def test_some_kinds_get_no_colour(name, barred):
    assert words_in(restraint().ruled_out(region(name))[0]) == barred


def test_a_role_has_said_its_sport_already():
    assert words_in(restraint().ruled_out(region("skier"))[0]) == {"baseball", "tennis"}


def test_a_colour_must_be_among_the_boxs_pixels():
    hues = torch.tensor([[0.5 if colour == "red" else 0.05 for colour in MEASURED]])
    assert words_in(restraint().ruled_out(region("horse", hues=hues))[0]) == {"blue"}


@pytest.mark.parametrize(
    ("name", "left", "score", "barred"),
    [
        ("racket", 90, 0.5, set()),
        ("racket", 110, 0.5, {"tennis"}),
        ("racket", 90, 0.05, {"tennis"}),
        ("pizza", 90, 0.5, {"tennis"}),
    ],
)
def test_a_sport_needs_its_gear_within_reach(name, left, score, barred):
    box = torch.tensor([[[left, 0.0, left + 20, 30]]])
    objects = Objects(box, ids(name)[None], torch.tensor([[score]]), None)
    ruled_out = restraint().ruled_out(region("man", objects=objects))
    assert words_in(ruled_out[0]) == barred | {"baseball"}


def test_a_hand_is_only_ever_a_persons():
    sense, around = CommonSense(SHIPPED, LEXICON), ids("cat", "man").expand(2, 2)
    absurd = sense.absurd_mentions(ids("hand", "pizza"), around)
    assert absurd.tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize(
    ("name", "other", "barred"),
    [
        ("man", "horse", {"held"}),
        ("man", "pizza", {"held", "on", "riding"}),
        ("man", "nothing", {"held"}),
        ("cat", "pizza", {"held"}),
        ("hand", "man", {"held"}),
        ("hand", "nothing", {"held", "of"}),
        ("flag", "man", {"held"}),
        ("racket", "man", set()),
    ],
)
def test_a_link_must_make_sense(name, other, barred):
    assert words_in(CommonSense(SHIPPED, LEXICON).absurd_links(ids(name), ids(other))[0]) == barred


def test_a_game_is_said_without_its_ball_being_detected():
    second_name = Templates(LEXICON).second_name
    assert second_name("a man playing baseball") == -1
    assert second_name("a man holding a baseball") == LEXICON.names.ids["baseball"]
