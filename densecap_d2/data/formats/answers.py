"""Pairing the phrases in a model's answer with its location tokens, whichever come first."""

import re
from typing import NamedTuple


class Answer(NamedTuple):
    pairs: list[tuple[str, str]]  # Each run of location tokens as (its phrase, the tokens).
    left_over: str  # The text that belongs to no run, or "".


def pair_up(texts: list[str], runs: list[str], asked: str, boxes_lead: bool) -> Answer:
    """Give each run of location tokens the text before it, or else each the text after it.

    An answer that starts with a run has its boxes first, and one that only ends with a run has its
    phrases first. If there are words at both ends, the model's own order decides.

    Args:
        texts: The texts before, between and after the runs, so one more than there are runs.
        asked: The phrase that the task asked for, which a run without a text gets.
        boxes_lead: Whether the model's own order is a box and then its phrase.
    """
    if not texts[0] or (boxes_lead and _has_words(texts[-1])):
        left_over, *phrases = texts
    else:
        *phrases, left_over = texts
    pairs = [(phrase or asked, run) for phrase, run in zip(phrases, runs, strict=True)]
    return Answer(pairs, left_over if _has_words(left_over) else "")


def _has_words(text: str) -> bool:
    return bool(re.search(r"\w", text))
