"""Splitting a search phrase into its subject, the other things that it names, and what it denies.

This goes by English grammar alone. What the words mean is left to the networks.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import DenseCapError
from ...structures import TOKENIZERS
from ...structures.names import FUNCTION_WORDS
from ..lexicon import COLOURS, Lexicon

_IRREGULAR_PLURALS = {"children": "child", "men": "man", "people": "person", "women": "woman"}
_ARTICLES = {"a", "an", "the"}
_DETERMINERS = _ARTICLES | {"all", "any", "her", "his", "its", "my", "our", "some", "their", "this"}
_ABSENCES = {"excluding", "lacking", "neither", "no", "sans", "without"}  # These deny a thing.
_NEGATIONS = _ABSENCES.union(
    ["cannot", "cant", "except", "never", "non", "nor", "not", "wont"],
    (f"{verb}nt" for verb in ("are", "did", "do", "does", "has", "have", "is", "was", "were")),
)
# Matches the opening of a request, as in "can you show me" and "photos of". It holds for every
# photo, but SigLIP takes it for a detail: it moves an embedding as far as "a statue of" does.
_REQUEST = re.compile(
    r"((please|can|could|you|i|want|to|see|find|get|give|show|me|us|(look|search)(ing)? for|am|im"
    r"|[tw]here (is|are)|[tw]heres) )*"
    r"(((an?|the|all|any|my|some) )*(photo(graph)?|pic(ture)?|image|(snap)?shot)s? "
    r"((of|with|showing) |(?=without )))?"
)


class Thing(NamedTuple):
    """A noun phrase, such as "a red shirt"."""

    text: str
    name: int | None  # The index of the phrase's class name, or None if the model has none for it.
    colours: tuple[int, ...] = ()  # The index in COLOURS of each colour that the phrase gives it.
    is_qualified: bool = False  # Whether its name has other words before it, as in "a tabby cat".


class Phrase(NamedTuple):
    """A search phrase, such as "a man on a horse without a hat"."""

    text: str  # All but the denied clauses: "a man on a horse".
    subject: Thing  # The thing to draw a box around: "a man".
    others: tuple[Thing, ...]  # The other things that must be there: "a horse".
    is_bare: bool  # Whether `text` is one name, or one noun phrase without a name or colour.
    denied: tuple["Phrase", ...] = ()  # What must not hold: "a man with a hat".

    @property
    def boxes_can_vouch(self) -> bool:
        """Whether it names other things, or is only a name with colours, unlike "a man skiing"."""
        subject = self.subject
        is_name = subject.text == self.text and subject.name is not None
        return bool(self.others) or (is_name and not subject.is_qualified)


def parse(text: str, lexicon: Lexicon) -> Phrase:
    """Split a phrase into its parts. Raise if it has no words, or only says what is not wanted."""
    words = _words(text, lexicon)
    if not words:
        raise DenseCapError(f'{text!r} has no words. Search for a phrase such as "a red car".')
    words = _REQUEST.sub("", " ".join(words), count=1).split()
    kept, denied = _split_denials(words, lexicon)
    if denied and FUNCTION_WORDS.issuperset(kept):
        raise DenseCapError(
            f"{text!r} only says what is not wanted, so it names nothing to find. Name that too, "
            'as in "a street with no cars" or "a no parking sign".'
        )
    phrase = _parse_affirmed(kept, lexicon)
    clauses = (_said_of(phrase.subject.text.split(), clause) for clause in denied)
    return phrase._replace(denied=tuple(_parse_affirmed(words, lexicon) for words in clauses))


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


def _words(text: str, lexicon: Lexicon) -> list[str]:
    """Split a text into words. A hyphen parts two, except in a name such as "t-shirt"."""
    words, tokenize = [], TOKENIZERS["unicode"]
    for written in text.split():
        joined = tokenize(written)
        is_name = singular_of("".join(joined), lexicon) in lexicon.names.ids
        words += joined if is_name else tokenize(written.replace("-", " "))
    return ["gray" if word == "grey" else word for word in words]


def _said_of(subject: list[str], clause: list[str]) -> list[str]:
    """Join a subject and a clause into a phrase, such as "a dog with a ball" or "a black dog"."""
    if not set(COLOURS).issuperset(clause):
        return subject + clause
    start = int(subject[0] in _DETERMINERS)
    return subject[:start] + clause + subject[start:]


def _split_denials(words: list[str], lexicon: Lexicon) -> tuple[list[str], list[list[str]]]:
    """Return the words that are affirmed, and each denied clause without its negation.

    A clause ends with the first noun phrase after its negation, and an "or" begins another.
    """
    for place, word in enumerate(words[:-1]):
        before, after = words[:place], words[place + 1 :]
        if word not in _NEGATIONS:
            continue
        if re.search(r"\b(an?|the)( do)?$", " ".join(before)):
            if after[0] not in COLOURS:  # "A no parking sign" and "a do not enter sign" affirm.
                continue
            kept, denied = _split_denials(before + after[1:], lexicon)  # As in "a non-red car".
            return kept, [after[:1], *denied]
        while before and before[-1] in FUNCTION_WORDS:  # These lead into the clause: "with no".
            before.pop()
        end = next((span.stop for span in _noun_phrases(after, lexicon)), len(after))
        clause, rest = ["with"] * (word in _ABSENCES) + after[:end], after[end:]
        if rest[:1] in (["or"], ["nor"]):
            rest[0] = word
        kept, denied = _split_denials(before + rest, lexicon)
        return kept, [clause, *denied]
    return words, []


def _parse_affirmed(words: list[str], lexicon: Lexicon) -> Phrase:
    """Parse words that have no negation."""
    text = " ".join(words)
    said = [word for word in words if word not in _DETERMINERS]
    for name in (" ".join(singular_of(word, lexicon) for word in said), " ".join(said)):
        if name in lexicon.names.ids:
            return Phrase(text, Thing(text, lexicon.names.ids[name]), (), is_bare=True)
    things: list[Thing] = []
    for span in _noun_phrases(words, lexicon):
        thing = _thing(words[span], lexicon)
        # The "tennis" of "playing tennis" has no box, and "a group of men" is about the men.
        is_countable = not things or words[span.start] in ("a", "an")
        if things and {"and", *COLOURS}.issuperset(words[span]):  # As in "a man in red".
            colours = (COLOURS.index(word) for word in words[span] if word in COLOURS)
            things[-1] = things[-1]._replace(colours=(*things[-1].colours, *colours))
        elif thing.name is not None or (is_countable and words[span.stop :][:1] != ["of"]):
            things.append(thing)
    subject, *others = things or [Thing(text, None)]
    return Phrase(text, subject, tuple(others), is_bare=subject == Thing(text, None))


def _thing(words: list[str], lexicon: Lexicon) -> Thing:
    """Read a noun phrase. Its name must end it, since "a bus driver" is no bus."""
    singular = [singular_of(word, lexicon) for word in words]
    names = (" ".join(singular[start:]) for start in range(len(words)))
    name = next((lexicon.names.ids[name] for name in names if name in lexicon.names.ids), None)
    # The last word is skipped, because "orange" may be the fruit.
    colours = tuple(COLOURS.index(word) for word in words[:-1] if word in COLOURS)
    before = [] if name is None else words[: -len(lexicon.names.names[name].split())]
    is_qualified = not _DETERMINERS.union(COLOURS, ["and"]).issuperset(before)
    return Thing(" ".join(words), name, colours, is_qualified)


def _noun_phrases(words: list[str], lexicon: Lexicon) -> Iterator[slice]:
    """Yield the place of each noun phrase, with its determiner, from left to right."""
    start = 0
    for place in range(len(words) + 1):
        word = words[place] if place < len(words) else ""
        if not word or _is_link(words, start, place, lexicon):
            if not _DETERMINERS.issuperset(words[start:place]):
                yield slice(start, place)
            start = place if word in _DETERMINERS else place + 1


def _is_link(words: list[str], start: int, place: int, lexicon: Lexicon) -> bool:
    """Tell whether the word at `place` is a verb or a word of grammar, and so ends a noun phrase.

    That noun phrase would have begun at `start`.
    """
    word, following = words[place], words[place + 1 :][:1]
    so_far = words[start:place]
    if word == "and" and so_far and following and {so_far[-1], *following} <= set(COLOURS):
        return False
    if word in FUNCTION_WORDS or _ARTICLES.intersection(following):
        return True
    follows_name = _thing(so_far, lexicon).name is not None
    if word.endswith("s") and so_far[:1] in (["a"], ["an"]) and follows_name:
        # "A man stands" has a verb, but "a city bus" ends in a name that is no plural.
        names = lexicon.names.ids
        return not (word.endswith("ss") or (word in names and word[:-1] not in names))
    if _thing([*so_far, word], lexicon).name is not None:
        return False
    if follows_name:
        is_plural = singular_of(so_far[-1], lexicon) != so_far[-1]
        return is_plural or word.endswith(("ing", "ed", "s"))
    # A participle may also describe the next word, as in "a smiling woman".
    is_last = not following or following[0] in FUNCTION_WORDS
    return is_last and word.endswith("ing") and not _DETERMINERS.intersection(so_far[-1:])
