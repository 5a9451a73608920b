"""Tidying a language model's answer into one whole sentence about what is there."""

import re
from itertools import takewhile

from ...structures import TOKENIZERS, Names
from ..lexicon import COLOURS

SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b(?:St|Mr|Dr))[.!?]\"?(?=\s|$)|\n")
# `_CLAUSE` matches the start of a clause, where a sentence can be cut and still make sense. "and"
# or a comma after a colour does not count, so that "a black and white dog" stays whole.
_NOT_AFTER_A_COLOUR = "".join(f"(?<!{colour})" for colour in COLOURS)
_CLAUSE = re.compile(
    r",? (?:with|while|which|that|wearing|holding|next to|in front of|on top of|near|beside|behind"
    rf"|against|under|over|on|in|at) |{_NOT_AFTER_A_COLOUR}(?:(?<!,),? and |, )"
)
# The verbs and connectives that are left at the end when a clause is cut off.
_DANGLING = re.compile(r"(?: (?:is|are|that|which|and|has|have|placed|located|seen|shown))+$")
# `_LIST_ITEM` matches each item of a list but the first, with the comma or "and" before it.
_ITEM_END = r"(?=,| and |$)"
_LIST_ITEM = re.compile(rf"(?:,? and |, )([^,]+?){_ITEM_END}")
_PICTURE = r"(?:image|photo|photograph|picture)"
_STYLE = r"(?:(?:black.and.white|blurry|close.?up|colou?r|old|vintage) )*"
# Such as "This image shows" and "A close-up of".
_OPENING = re.compile(
    rf"^(?:(?:in )?(?:this|the) {_PICTURE},? (?:shows|depicts|features|is of|(?:we|i) can see) "
    rf"|(?:this is |there (?:is|are) |in (?:an?|this) {_STYLE}{_PICTURE}, )"
    rf"|(?:an? )?{_STYLE}(?:{_PICTURE}|close.?up(?: view| shot)?) (?:of|shows) )+",
    re.IGNORECASE,
)
# Such as "in this old photo" and "on the right side of the image", after the first word.
_ABOUT_THE_PICTURE = re.compile(
    rf",? (?:is shown |is seen |is visible )?(?:in |(?:in|on|at|to) the (?:\w+ ){{1,3}}of )"
    rf"(?:(?:this|the) {_STYLE}{_PICTURE}\b(?! frame)|an? {_STYLE}{_PICTURE}$)",
    re.IGNORECASE,
)


def whole_phrase(answer: str, name: str = "") -> str:
    """Return an answer's first sentence, without its full stop or any talk of the picture.

    If the answer was cut off, only its whole clauses are kept. An answer about a region with a
    `name` keeps its opening, since that name may be "picture". Nothing is kept of one that only
    defines the name, as in "A collar is a piece of clothing".
    """
    if re.match(rf"An? {re.escape(name)} is (?:an?|used) ", answer):
        return ""
    if end := SENTENCE_END.search(answer):
        text = answer[: end.start()] + '"' * ('"' in end[0])
    else:
        clauses = list(_CLAUSE.finditer(answer))
        text = answer[: clauses[-1].start()] if clauses else ""
    text = _ABOUT_THE_PICTURE.sub("", _without_repeats(text.strip()))
    text = text if name else _OPENING.sub("", text)
    text = _DANGLING.sub("", text.rstrip(",;: "))
    text = re.sub(r'\."$', '"', text)  # The full stop may stand inside a quotation too.
    return text + '"' * (text.count('"') % 2)


def without_absent_things(text: str, names: Names, absent: set[str]) -> str:
    """Cut the text before the first clause that mentions one of the `absent` names.

    Quoted words do not count, nor do colours: "an orange and white van" mentions no fruit.
    """

    def is_seen(beginning: str) -> bool:
        words = TOKENIZERS["unicode"](beginning.partition('"')[0])
        mentioned = {" ".join(words[place]) for place in names.mentions(words)}
        return absent.isdisjoint(mentioned.difference(COLOURS))

    beginnings = [*(text[: clause.start()] for clause in _CLAUSE.finditer(text)), text]
    seen = list(takewhile(is_seen, beginnings))
    return _DANGLING.sub("", seen[-1]) if seen else ""


def _without_repeats(text: str) -> str:
    """Cut a list before the first item that it already has, as in "fluffy and fluffy"."""
    for item in _LIST_ITEM.finditer(text.partition('"')[0]):
        if re.search(rf"\b{re.escape(item[1])}{_ITEM_END}", text[: item.start()], re.IGNORECASE):
            return text[: item.start()]
    return text


def as_sentence(phrase: str) -> str:
    return phrase and f"{phrase[0].upper()}{phrase[1:]}."
