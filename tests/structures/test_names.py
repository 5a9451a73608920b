import pytest

from densecap_d2.structures import Names

NAMES = Names(["cat", "orange", "fire", "fire hydrant", "table", "dining table", "cat"])


@pytest.mark.parametrize(
    ("phrase", "subject"),
    [
        ("a cat on a table", "cat"),
        ("an orange cat", "cat"),
        ("an orange on a dining table", "orange"),
        ("red fire hydrant", "fire hydrant"),
        ("fire", "fire"),
        ("a small blorp", "blorp"),
    ],
)
def test_the_subject_is_the_first_name_or_else_the_last_word(phrase, subject):
    words = phrase.split()
    assert " ".join(words[NAMES.subject(words)]) == subject


def test_every_mention_is_found_and_a_name_counts_once():
    words = ["an", "orange", "cat", "under", "the", "dining", "table"]
    assert NAMES.mentions(words) == [slice(2, 3), slice(5, 7)] and len(NAMES) == 6


def test_a_word_such_as_on_is_never_a_name():
    phrases = [text.split() for text in ("a dog on", "a", "a red shirt", "under the", "a cat on a")]
    assert [Names([]).guess(words) for words in phrases] == ["dog", "", "shirt", "", "cat"]
    assert NAMES.guess(["a", "cat", "in", "black"]) == "cat"
    assert Names([]).find_new([["on"], ["a"], ["pool"]], known=["a", "pool"]) == ["pool"]


def test_words_of_grammar_are_not_taught_as_names_unless_they_are_things_too():
    phrases = ["as if", "when it is", "they would", "a can", "will on a table", "may"]
    found = NAMES.find_new([phrase.split() for phrase in phrases], known=["table"])
    assert sorted(found) == ["can", "may", "will"]


def test_new_names_are_what_phrases_are_about():
    phrases = ["a zorby blorp snarfing", "a blorp on the grass", "a dog glimming", "a zorby dog"]
    phrases += ["the blorp", "a pool", "in black", "a black dog", "a black and white dog"]
    known = ["a", "the", "on", "in", "and", "black", "white", "pool", "dog", "grass"]
    found = Names(["dog", "grass"]).find_new([phrase.split() for phrase in phrases], known)
    assert found == ["blorp", "pool"]
