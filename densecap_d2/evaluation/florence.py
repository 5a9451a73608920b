"""Reading Florence-2's predictions, as parsed by its processor or as raw location tokens."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..data.formats import TABLE_SUFFIXES
from ..data.formats.prefix_suffix import answer_of, model_of
from ..data.formats.shapes import around_points, from_corners
from ..data.records import Box
from ..io.jsonio import expecting, key_paths, read_lines, to_box, to_id, to_number, to_text
from .results import Frame, Row

logger = logging.getLogger(__name__)

FRACTIONS = Frame(0, 0)  # Marks a box that is in fractions of the picture's width and height.
_MARK = re.compile(r"(.*\.)?(bboxes|quad_boxes|suffix|<[A-Z_]+>)")
_NAME_KEYS = ("file_name", "image", "image_path")
_LAYOUT = 'like {"1.jpg": {"<DENSE_REGION_CAPTION>": {"bboxes": [[x1, y1, x2, y2]], "labels": []}}}'
# The keys that may hold each kind of shape's phrases.
_LABELS = {
    "bboxes": ("labels", "bboxes_labels"),
    "quad_boxes": ("labels",),
    "polygons": ("polygons_labels", "labels"),
}


def holds_florence_results(file: Path) -> bool:
    """Tell by its keys whether a predictions file is Florence-2's."""
    if file.suffix.lower() not in TABLE_SUFFIXES:
        for key in key_paths(file):
            if key.rpartition(".")[2] in ("bbox", "box", "boxes"):  # Every other layout has one.
                return False
            if _MARK.fullmatch(key):
                return True
    return False


def read_florence_rows(file: Path) -> Iterator[Row]:
    """Yield the predictions in a Florence-2 file.

    The file maps picture names to results, or has entries that each name their own picture.
    Text that has no box cannot be scored, and gives one warning for the file.
    """
    left_over: list[str] = []
    for number, entry in read_lines(file):
        with expecting(file, f"entry {number}", _LAYOUT):
            name = next((to_text(entry[key]) for key in _NAME_KEYS if entry.get(key)), "")
            image_id = to_id(entry["image_id"]) if "image_id" in entry else None
            results = {name: entry} if name or image_id is not None else entry
            rows = [
                Row(image_id, picture, *region)
                for picture, result in results.items()
                for region in _regions(result, left_over)
            ]
        yield from rows
    if left_over:
        logger.warning(
            "%s: ignoring text that has no box in %d answers, such as %.80r. Were they cut short?",
            *(file, len(left_over), left_over[0]),
        )


def _regions(
    result: Any, left_over: list[str]
) -> Iterator[tuple[Box, float | None, str, Frame | None]]:
    """Yield the box, score, caption and `Frame` of each region in a result, however nested.

    The text of an answer that belongs to no box is appended to `left_over`.
    """
    if not isinstance(result, dict):
        raise ValueError(f"{result!r:.40} is not a result with boxes")
    if "suffix" in result:
        task, answer = to_text(result.get("prefix")), to_text(result["suffix"])
        model = model_of(task + answer)
        pairs, text = answer_of(result)
        if text:
            left_over.append(text)
        for phrase, tokens in pairs:
            yield from ((box, None, phrase, FRACTIONS) for box in model.boxes(task, tokens))
    elif result.keys() & _LABELS.keys():
        for kind in filter(result.get, _LABELS):
            yield from _parsed(result, kind)
    else:
        for key, value in result.items():
            for inner in value if isinstance(value, list) else [value]:
                if isinstance(inner, dict):
                    yield from _regions(inner, left_over)
                # A task token, such as <OD>, maps to the model's unparsed answer.
                elif isinstance(inner, str) and key.startswith("<"):
                    yield from _regions({"prefix": key, "suffix": inner}, left_over)


def _parsed(result: Mapping[str, Any], kind: str) -> Iterator[tuple[Box, float | None, str, None]]:
    shapes = result[kind]
    labels: list[Any] = next((result[key] for key in _LABELS[kind] if key in result), [])
    scores = list(map(to_number, result["scores"])) if "scores" in result else [None] * len(shapes)
    if not len(shapes) == len(labels) == len(scores):
        raise ValueError(f"an image's {kind}, labels and scores differ in number")
    for shape, score, label in zip(shapes, scores, labels, strict=True):
        if kind == "bboxes":
            box = from_corners(*to_box(shape))
        else:
            values = [value for part in shape for value in (part if type(part) is list else [part])]
            box = around_points(zip(values[::2], values[1::2], strict=True))
        yield box, score, to_text(label).removeprefix("</s>").strip(), None
