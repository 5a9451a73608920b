"""Pairing the phrases in a model's answer with its location tokens, whichever come first."""

import re
from typing import NamedTuple


class Answer(NamedTuple):
    pairs: list[tuple[str, str]]  # Each run of location tokens as (its phrase, the tokens).
    left_over: str  # The text that belongs to no run, or "".


def pair_up(texts: list[str], runs: list[str], asked: str, boxes_lead: bool) -> Answer:
    """Give each run of location tokens the text before it, or else each the text after it.

    An answer has its boxes first if it starts with a run, or has words after its last run but none
    before its first. If there are words at both ends, `boxes_lead` decides.

    Args:
        texts: The texts before, between and after the runs, so one more than there are runs.
        asked: The phrase that the task asked for, which a run without a text gets.
        boxes_lead: Whether a box is likelier to come before its phrase than after it.
    """
    if not texts[0] or (_has_words(texts[-1]) and (boxes_lead or not _has_words(texts[0]))):
        left_over, *phrases = texts
    else:
        *phrases, left_over = texts
    pairs = [(phrase or asked, run) for phrase, run in zip(phrases, runs, strict=True)]
    return Answer(pairs, left_over if _has_words(left_over) else "")


def _has_words(text: str) -> bool:
    return bool(re.search(r"\w", text))
