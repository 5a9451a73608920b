"""The LSTM says a colour or a verb only if it is probable enough."""

import pytest
import torch
from detectron2.config import CfgNode

from densecap_d2.everyday.describers.restraint import Restraint
from densecap_d2.everyday.describers.templates import Templates
from densecap_d2.everyday.lexicon import NAME, Lexicon
from densecap_d2.structures import END

NAMES = ["baseball", "building", "man"]
WORDS = [NAME, "on", "red", "riding", *NAMES]
LEXICON = Lexicon({"words": WORDS, "tokenizer": "unicode", "names": NAMES}, [])
IDS = LEXICON.vocabulary.ids | {"end": END}


def restraint(threshold):
    options = {"COLOUR_THRESH": threshold, "VERB_THRESH": threshold, "WITHOUT_COLOUR": ["building"]}
    return Restraint(CfgNode(options), LEXICON)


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
    probabilities = torch.full((1, len(LEXICON.vocabulary)), 0.01)
    probabilities[0, [IDS[token] for token in chances]] = torch.tensor([*chances.values()])
    restraint(threshold)(log_probs := probabilities.log())
    assert log_probs.argmax() == IDS[word]


def test_some_kinds_get_no_colour():
    names = torch.tensor([LEXICON.names.ids["man"], LEXICON.names.ids["building"]])
    assert restraint(0).costs(names).nonzero().tolist() == [[1, IDS["red"]]]


def test_a_game_is_said_without_its_ball_being_detected():
    second_name = Templates(LEXICON).second_name
    assert second_name("a man playing baseball") == -1
    assert second_name("a man holding a baseball") == LEXICON.names.ids["baseball"]
