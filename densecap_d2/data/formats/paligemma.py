"""PaliGemma's answers: four <loc0123> tokens, y before x and out of 1,024, for each phrase."""

import re

from ..records import Box
from .answers import Answer, pair_up
from .shapes import around_points

BINS = 1024
TOKEN = re.compile(r"<loc\d{4}>")
_RUN = re.compile(r"((?:<loc\d{4}>\s*)+)")
_ONE_THING = re.compile(r"(?:<image>)?\s*(?:detect|segment) ([^;<]+)")


def split(task: str, answer: str) -> Answer:
    """Split an answer into its runs of location tokens, each with its phrase. Masks are skipped.

    `task` is the prompt. It supplies the phrase or the box if the answer lacks one.
    """
    if not TOKEN.search(answer):  # The task may give the box, and ask for its text.
        answer = "".join(TOKEN.findall(task)) + answer
    asked = found[1].strip() if (found := _ONE_THING.fullmatch(task)) else ""
    pieces = _RUN.split(re.sub(r"<seg\d+>|<[be]os>|<pad>", "", answer))
    texts = [text.strip().strip(";").strip() for text in pieces[::2]]
    # A semicolon ends a region, so one right after a box shows that its phrase came before it.
    boxes_lead = not any(text.startswith(";") for text in pieces[2::2])
    return pair_up(texts, pieces[1::2], asked, boxes_lead)


def boxes(task: str, tokens: str) -> list[Box]:
    """Convert location tokens to boxes of x, y, width, height, as fractions of the picture."""
    values = [int(number) / BINS for number in re.findall(r"\d+", tokens)]
    if len(values) % 4 or max(values) > 1:
        raise ValueError(f"{tokens:.60} is not groups of 4 bins of at most {BINS}")
    groups = (values[start : start + 4] for start in range(0, len(values), 4))
    return [around_points([(x1, y1), (x2, y2)]) for y1, x1, y2, x2 in groups]
