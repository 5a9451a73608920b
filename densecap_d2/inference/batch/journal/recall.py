"""Turning a journal's lines back into results, so that no picture is described twice."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....errors import DenseCapError
from ....structures import to_corners
from ...sources import read_file
from ..job import Failure, Identified, Outcome, unchanged
from .journal import Journal
from .lines import Line

_NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


def recall(journal: Journal, file: Path, frame_stride: int, with_pixels: bool) -> Iterator[Outcome]:
    """Yield the results that the journal has for a picture, or for the frames of a video.

    The file itself is read only if `with_pixels` is set. If that fails, a `Failure` is yielded.
    """
    results = (_result_of(line, file) for line in journal.lines_of(file))
    if not with_pixels:
        yield from results
        return
    pictures = None
    try:
        for result in results:
            pictures = pictures or unchanged(file, result.identity, read_file(file, frame_stride))
            if picture := next((p for p in pictures if p.frame == result.frame), None):
                yield replace(
                    result, image=picture.bgr, fps=picture.fps, time=picture.time, size=picture.size
                )
    except DenseCapError as error:
        yield Failure(str(file), error)


def _result_of(line: Line, file: Path) -> Identified:
    regions = line["regions"]
    return Identified(
        boxes=to_corners([region["bbox"] for region in regions]),
        scores=np.array([region["score"] for region in regions]),
        captions=[region["caption"] for region in regions],
        caption_scores=np.array([region["caption_score"] for region in regions]),
        image=_NO_PIXELS,
        file_name=str(file),
        frame=line.get("frame"),
        identity=line.get("picture"),
    )
