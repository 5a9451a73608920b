"""PaliGemma's answers: four <loc0123> tokens, y before x and out of 1,024, then the phrase."""

import re
from collections.abc import Iterator

from ..records import Box
from .shapes import around_points

BINS = 1024
TOKEN = re.compile(r"<loc\d{4}>")
_RUN = re.compile(r"((?:<loc\d{4}>\s*)+)")
_ONE_THING = re.compile(r"(?:<image>)?\s*(?:detect|segment) ([^;<]+)")


def split(task: str, answer: str) -> Iterator[tuple[str, str]]:
    """Yield (phrase, tokens) for each run of location tokens in an answer, skipping mask tokens.

    `task` is the prompt. It supplies the phrase or the box if the answer lacks one.
    """
    if not TOKEN.search(answer):  # The task may give the box, and ask for its text.
        answer = "".join(TOKEN.findall(task)) + answer
    asked = found[1].strip() if (found := _ONE_THING.fullmatch(task)) else ""
    _, *pieces = _RUN.split(re.sub(r"<seg\d+>|<eos>|<pad>", "", answer))
    for tokens, phrase in zip(pieces[::2], pieces[1::2], strict=True):
        yield phrase.strip().removesuffix(";").strip() or asked, tokens


def boxes(task: str, tokens: str) -> list[Box]:
    """Convert location tokens to boxes of x, y, width, height, as fractions of the picture."""
    values = [int(number) / BINS for number in re.findall(r"\d+", tokens)]
    if len(values) % 4 or max(values) > 1:
        raise ValueError(f"{tokens:.60} is not groups of 4 bins of at most {BINS}")
    groups = (values[start : start + 4] for start in range(0, len(values), 4))
    return [around_points([(x1, y1), (x2, y2)]) for y1, x1, y2, x2 in groups]
