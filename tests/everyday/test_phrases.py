"""Splitting a search phrase into its parts."""

import pytest

from densecap_d2 import DenseCapError
from densecap_d2.everyday.lexicon import COLOURS, Lexicon
from densecap_d2.everyday.retriever.phrases import parse

NAMES = "man, woman, child, hat, shirt, tshirt, horse, bus, street, car, sign, orange, hot dog, dog"
LEXICON = Lexicon({"tokenizer": "unicode", "words": [], "names": NAMES.split(", ")}, [])


def parts(phrase):
    """Return each thing's colours and name, or else its text in quotes."""
    return [
        f'"{thing.text}"'
        if thing.name is None
        else " ".join([*(COLOURS[c] for c in thing.colours), LEXICON.names.names[thing.name]])
        for thing in (phrase.subject, *phrase.others)
    ]


@pytest.mark.parametrize(
    "text",
    ["a man", "Man.", "men", "a photo of a man", "show me the man", "Find all my pictures of men!"],
)
def test_a_request_for_a_name_is_that_name(text):
    phrase = parse(text, LEXICON)
    assert parts(phrase) == ["man"] and phrase.is_bare


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a man with a hat", ["man", "hat"]),
        ("A woman in a grey shirt rides a brown horse.", ["woman", "gray shirt", "brown horse"]),
        ("a man riding a dragon", ["man", '"a dragon"']),
        ("a black and white dog", ["black white dog"]),
        ("black-and-white T-shirts", ["black white tshirt"]),
        ("a man in red", ["red man"]),
        ("an orange", ["orange"]),
        ("an orange bus", ["orange bus"]),
        ("a child eating hot dogs", ["child", "hot dog"]),
        ("a child skiing", ["child"]),
        ("a group of men playing tennis", ["man"]),
        ("a bus driver", ['"a bus driver"']),
        ("a no parking sign", ["sign"]),
        ("asdf ghjk", ['"asdf ghjk"']),
    ],
)
def test_a_phrase_is_split_into_things(text, expected):
    phrase = parse(text, LEXICON)
    assert parts(phrase) == expected and not phrase.denied


@pytest.mark.parametrize(
    ("text", "affirmed", "denied"),
    [
        ("a man without a hat", "a man", ["a man with a hat"]),
        ("a street with no cars", "a street", ["a street with cars"]),
        ("a man who isn't wearing a hat", "a man", ["a man wearing a hat"]),
        ("a man without a hat on a horse", "a man on a horse", ["a man with a hat"]),
        ("a man with no hat or shirt", "a man", ["a man with hat", "a man with shirt"]),
        ("a dog that is not black", "a dog", ["a black dog"]),
        ("no cars on the street", "on the street", ["the street with cars"]),
        ("a non-red car", "a car", ["a red car"]),
        ("a man with neither a hat nor a dog", "a man", ["a man with a hat", "a man with a dog"]),
        ("a man who hasn't a hat", "a man", ["a man a hat"]),
    ],
)
def test_what_is_denied_is_set_apart(text, affirmed, denied):
    phrase = parse(text, LEXICON)
    assert (phrase.text, [clause.text for clause in phrase.denied]) == (affirmed, denied)


@pytest.mark.parametrize(
    "text", ["no people", "not a dog", "photos without a car", "there is no dog here"]
)
def test_a_phrase_that_only_denies_is_refused(text):
    with pytest.raises(DenseCapError, match="names nothing to find"):
        parse(text, LEXICON)
