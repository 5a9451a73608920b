"""Florence-2's and PaliGemma's lines of {image, prefix, suffix}, with boxes as location tokens.

Their answers have no way to quote a caption. So a character that their parsers would take for
syntax is written as in a URL, such as %3C for <, and the line is marked as "escaped".
"""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ...data.formats import florence, paligemma
from ...data.formats.prefix_suffix import ESCAPED
from ..examples import Example
from .parts import by_split, on_grid


def write_florence(examples: Iterable[Example], folder: Path) -> list[str]:
    return _write(examples, folder, "<DENSE_REGION_CAPTION>", _florence_answer, "<\n")


def write_paligemma(examples: Iterable[Example], folder: Path) -> list[str]:
    return _write(examples, folder, "detect all regions", _paligemma_answer, "<;\n")


def _florence_answer(fractions: np.ndarray, captions: list[str]) -> str:
    # A token stands for the centre of its bin.
    boxes = on_grid(np.floor(fractions * florence.BINS), florence.BINS - 1)
    return "".join(
        f"{caption}<loc_{x1}><loc_{y1}><loc_{x2}><loc_{y2}>"
        for (x1, y1, x2, y2), caption in zip(boxes, captions, strict=True)
    )


def _paligemma_answer(fractions: np.ndarray, captions: list[str]) -> str:
    boxes = on_grid(np.round(fractions * paligemma.BINS), paligemma.BINS - 1)
    return " ; ".join(
        f"<loc{y1:04}><loc{x1:04}><loc{y2:04}><loc{x2:04}> {caption}"
        for (x1, y1, x2, y2), caption in zip(boxes, captions, strict=True)
    )


def _write(
    examples: Iterable[Example],
    folder: Path,
    task: str,
    answer: Callable[[np.ndarray, list[str]], str],
    syntax: str,
) -> list[str]:
    """Write a line for each picture.

    Args:
        task: The prompt of every line.
        answer: Joins a picture's boxes, as fractions of its size, and its captions into one text.
        syntax: The characters that a caption may not hold.
    """
    # On an escaped line, a % is escaped too where it would be read as an escape.
    forbidden, to_escape = (
        re.compile(f"[{syntax}]"),
        re.compile(f"[{syntax}]|%(?=[0-9A-Fa-f]{{2}})"),
    )
    escaped = 0
    for file, own in by_split(examples, folder, ".jsonl"):
        for example in own:
            captions = [caption.strip() for caption in example.captions]
            if count := sum(bool(forbidden.search(caption)) for caption in captions):
                captions = [to_escape.sub(lambda found: quote(found[0]), c) for c in captions]
                escaped += count
            suffix = answer(example.fractions(), captions)
            line = {"image": example.file_name, "prefix": task, "suffix": suffix}
            file.write(json.dumps(line | {ESCAPED: bool(count)}).encode() + b"\n")
    notes = ["Boxes are rounded to about a thousandth of the picture's sides."]
    if escaped:
        spelled = ", ".join(f"{character!r} as {quote(character)}" for character in syntax)
        notes.append(
            f"{escaped:,} captions would break the layout, and are written with {spelled}."
        )
    return notes
