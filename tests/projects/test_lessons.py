"""The phrases that cocg is taught, from the language model's answers and people's sentences."""

import numpy as np
import pytest
from lessons import Lessons

from densecap_d2.everyday.lexicon import Lexicon
from densecap_d2.structures import Regions

NAMES = ["person", "boy", "man", "men", "woman", "horse", "shirt", "table", "pasta", "beach"]
WORDS = "a at baseball in on playing red riding sitting standing the wearing young"
LEXICON = Lexicon(
    {"words": [*WORDS.split(), *NAMES], "tokenizer": "unicode", "names": NAMES},
    ["person, boy, man, woman"],
)
LESSONS, WHOLE = Lessons(LEXICON, ["person"]), [0, 0, 100, 100]


def region(name, link="", box=(10, 10, 50, 90), **details):
    return {"box": box, "name": name, "link": link, "details": details}


def phrases(regions, objects=(), sentence=None):
    written = Regions(np.array([WHOLE] * bool(sentence)), [sentence] * bool(sentence))
    return LESSONS.phrases(regions, list(objects), written, is_asked=not sentence).phrases


@pytest.mark.parametrize(
    ("about", "objects", "phrase"),
    [
        (region("man", "on the table"), ["table"], "a man"),
        (region("pasta", "on the table", colour="red"), ["table"], "red pasta"),
        (region("man", action="riding a horse"), ["horse"], "a man riding a horse"),
        (region("man", action="sitting on a horse"), [], "a man sitting"),
        (region("man", clothes="a red shirt"), ["shirt"], "a man wearing a red shirt"),
        (region("man", clothes="a red shirt"), [], "a man"),
        (region("man", action="riding a horse"), [], "a man"),
        (region("man", action="standing"), [], "a man"),
    ],
)
def test_a_phrase_has_what_the_model_vouched_for_and_cocg_detects(about, objects, phrase):
    assert phrases([about], objects) == [phrase]


def test_a_link_that_was_confirmed_follows_a_bare_verb():
    about = region("man", "on the beach", action="sitting")
    about["details"]["link"] = about["link"]
    assert phrases([about], ["beach"]) == ["a man sitting on the beach"]


@pytest.mark.parametrize(
    ("sentence", "people", "expected"),
    [
        ("A man in a red shirt is riding a brown horse.", 1, ["a man riding a horse"]),
        ("A man playing a game of baseball.", 1, ["a man playing baseball"]),
        ("A man doing a trick on a horse.", 1, []),
        ("A man is riding a horse.", 2, []),
        ("Two men riding a horse.", 2, ["a man riding a horse"] * 2),
        ("A man and a woman riding a horse.", 1, []),
    ],
)
def test_peoples_action_goes_only_to_whom_they_clearly_meant(sentence, people, expected):
    regions = [region("man", box=(10 + 40 * n, 10, 50 + 40 * n, 90)) for n in range(people)]
    assert phrases(regions, ["horse"], sentence) == expected


def test_a_child_is_young_where_people_said_so():
    said = [phrases([region("boy")], [], f"A {age} boy is sitting.") for age in ("little", "red")]
    assert said == [["a young boy sitting"], ["a boy sitting"]]


def test_clothes_that_people_named_are_learned_if_they_are_detected():
    said = [phrases([region("man")], seen, "A man in a red shirt.") for seen in (["shirt"], [])]
    assert said == [["a man wearing a red shirt"], []]
