"""Tidying a language model's sentence about a whole picture, so that it is fit for alt text."""

import re
from itertools import takewhile

from ...structures import TOKENIZERS, Names
from ..language_model import Answer
from ..lexicon import COLOURS

# `_CLAUSE` matches the start of a clause, where a sentence can be cut and still make sense. "and"
# or a comma after a colour does not count, so that "a black and white dog" stays whole.
_NOT_AFTER_A_COLOUR = "".join(f"(?<!{colour})" for colour in COLOURS)
_CLAUSE = re.compile(
    r",? (?:with|while|which|that|wearing|holding|next to|in front of|on top of|near|beside|behind"
    rf"|against|under|over|on|in|at) |{_NOT_AFTER_A_COLOUR}(?:(?<!,),? and |, )"
)
# The verbs and connectives that are left at the end when a clause is cut off.
_DANGLING = re.compile(r"(?:,? (?:is|are|that|which|and|has|have|placed|located|seen|shown))+$")
_ABOUT_THE_PICTURE = re.compile(
    r"^(?:in )?(?:this|the) (?:image|photo|picture),? (?:shows|depicts|is of|(?:we|i) can see) "
    r"|^an? (?:(?:black.and.white|blurry|close.?up|colou?r|old|vintage) )*"
    r"(?:image|photo|photograph|picture|close.?up|shot|view) (?:of|shows) "
    r"| in (?:this|the) (?:image|photo|picture)$",
    re.IGNORECASE,
)
# Where a sentence begins to report a text, in the model's own words or in a quotation.
_REPORT = re.compile(
    r'"| (?:with the (?:words?|text|message)|(?:say|read(?=s|ing ")|state(?=s)|indicat|inform'
    r"|explain|warn(?!ing sign)|tell|advertis|announc)(?:s|es|ing)\b)"
)


def whole_clauses(answer: Answer) -> str:
    """Return a sentence without any talk of the picture, and without a repeated or cut-off end."""
    text = _ABOUT_THE_PICTURE.sub("", answer.text)
    starts = [0, *(clause.start() for clause in _CLAUSE.finditer(text))]
    clauses = [text[a:b] for a, b in zip(starts, [*starts[1:], len(text)], strict=True)]
    clauses = clauses if answer.is_finished else clauses[:-1]
    new = takewhile(lambda row: clauses[row] not in clauses[:row], range(len(clauses)))
    return _DANGLING.sub("", "".join(clauses[row] for row in new).rstrip(",;: "))


def before_any_report(text: str) -> tuple[str, bool]:
    """Cut a sentence before it reports what a text says, and tell whether it did so.

    A model that rewords a text can reverse its meaning, so texts are only ever quoted.
    """
    if not (report := _REPORT.search(text)):
        return text, False
    kept = text[: report.start()]
    if report[0] == '"':  # The words that lead to a quotation mean nothing without it.
        kept = kept[: max((clause.start() for clause in _CLAUSE.finditer(kept)), default=0)]
    return _DANGLING.sub("", kept.rstrip(",;: ")), True


def without_absent_things(text: str, names: Names, absent: set[str]) -> str:
    """Cut the text before the first clause that mentions one of the `absent` names.

    The first clause always stays, since the language model sees a picture's subject better than the
    detector does. Colours do not count: "an orange and white van" mentions no fruit.
    """

    def is_seen(beginning: str) -> bool:
        words = TOKENIZERS["unicode"](beginning.removeprefix(beginnings[0]))
        mentioned = {" ".join(words[place]) for place in names.mentions(words)}
        return absent.isdisjoint(mentioned.difference(COLOURS))

    beginnings = [*(text[: clause.start()] for clause in _CLAUSE.finditer(text)), text]
    return _DANGLING.sub("", list(takewhile(is_seen, beginnings))[-1])


def as_sentence(phrase: str) -> str:
    """Capitalise a phrase, and end it with a full stop."""
    return phrase and f"{phrase[0].upper()}{phrase[1:]}."
