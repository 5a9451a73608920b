"""Finding the thing that a search phrase begins with."""

import re
from typing import NamedTuple

from ..lexicon import Lexicon

_IRREGULAR_PLURALS = {"children": "child", "men": "man", "people": "person", "women": "woman"}
_ARTICLES = ("a", "an", "the", "some")
# Matches a word that can follow a complete noun phrase. A class name that is followed by any other
# word is part of a compound, like "bus" in "a bus driver".
_LINK = re.compile(
    r"\w+(ing|ed)|above|and|are|at|behind|below|beside|by|for|from|has|in|inside|is|near|next|of|on"
    r"|over|under|with"
)


class Thing(NamedTuple):
    """A noun phrase, such as "a red shirt"."""

    text: str
    name: int | None  # The index of the phrase's class name, or None if the model has none for it.
    is_bare: bool  # Whether the phrase is only the name, with or without an article.


def first_thing(words: list[str], lexicon: Lexicon) -> tuple[Thing, list[str]]:
    """Split words into the noun phrase with which they begin, and the rest."""
    names = lexicon.names
    singular = [singular_of(word, lexicon) for word in words]
    for place in names.mentions(singular)[:1]:
        before, rest = singular[: place.start], words[place.stop :]
        if not rest or _LINK.fullmatch(rest[0]):
            name = names.ids[" ".join(singular[place])]
            is_bare = set(before) <= set(_ARTICLES)
            return Thing(" ".join(words[: place.stop]), name, is_bare), rest
    return Thing(" ".join(words), None, False), []


def singular_of(word: str, lexicon: Lexicon) -> str:
    """Return the word's singular if that is a class name, and otherwise the word itself.

    A box holds one object, so a search for "dogs" must find the regions classified as "dog".
    """
    ids, kinds = lexicon.names.ids, lexicon.kind_ids
    endings = (re.sub("ies$", "y", word), word.removesuffix("s"), word.removesuffix("es"))
    forms = (_IRREGULAR_PLURALS.get(word), *endings)
    singular = next((form for form in forms if form and form != word and form in ids), word)
    # Some things are plural by name, such as "skis", which would lose against "ski".
    is_own_name = word in ids and kinds[ids[word]] == kinds[ids[singular]]
    return word if is_own_name or word in ("glasses", "shorts") else singular
