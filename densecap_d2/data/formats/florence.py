"""Florence-2's answers: phrases, and their boxes or polygons as <loc_N> tokens, x before y."""

import re

from ..records import Box
from .answers import Answer, pair_up
from .shapes import around_points

BINS = 1000
_RUN = re.compile(r"((?:<poly>\s*)?<loc_\d+>(?:<loc_\d+>|</?poly>|<sep>|\s)*)")
_POLYGON = re.compile(r"<poly>(.*?)(?:</poly>|$)", re.DOTALL)
_PHRASE_IN_TASK = re.compile(
    r"<(?:REFERRING_EXPRESSION_SEGMENTATION|OPEN_VOCABULARY_DETECTION)>(.*)"
)


def split(task: str, answer: str) -> Answer:
    """Split an answer into its runs of location tokens, each with its phrase.

    `task` is the prompt. It supplies the phrase or the box if the answer lacks one.
    """
    if "<loc_" not in answer:  # The task may give the box, and ask for its text.
        answer += "".join(re.findall(r"<loc_\d+>", task))
    asked = found[1] if (found := _PHRASE_IN_TASK.search(task)) else ""
    pieces = _RUN.split(re.sub(r"</?s>|<pad>", "", answer))
    texts = [text.strip() for text in pieces[::2]]
    return pair_up(texts, pieces[1::2], asked.strip(), boxes_lead=False)


def boxes(task: str, tokens: str) -> list[Box]:
    """Convert location tokens to boxes of x, y, width, height, as fractions of the picture.

    A polygon gives its bounding box. `task` is the prompt, which shows how the tokens are grouped.
    """
    polygons, rest = _POLYGON.findall(tokens), _POLYGON.sub("", tokens).strip()
    # In these cases a polygon may lack its <poly> tags.
    if rest and ("SEGMENTATION" in task or "<sep>" in rest):
        polygons, rest = [*polygons, rest], ""
    count = 8 if "OCR_WITH_REGION" in task else 4  # OCR regions are quadrilaterals.
    values = _fractions(rest, count)
    shapes = [values[start : start + count] for start in range(0, len(values), count)]
    shapes += (_fractions(polygon, 2) for polygon in polygons)
    return [around_points(zip(shape[::2], shape[1::2], strict=True)) for shape in shapes]


def _fractions(tokens: str, count: int) -> list[float]:
    """Return the centre of each token's bin as a fraction. The tokens come in groups of `count`.

    The bin `BINS` itself is accepted, because tools that round write it for the far edge.
    """
    bins = [int(number) for number in re.findall(r"\d+", tokens)]
    if len(bins) % count or max(bins, default=0) > BINS:
        raise ValueError(f"{tokens:.60} is not groups of {count} bins of at most {BINS}")
    return [min((number + 0.5) / BINS, 1) for number in bins]
