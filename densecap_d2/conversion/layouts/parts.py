"""What the writers share: streaming JSON to a file for each split, and rounding boxes to a grid."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...io.files import atomic_write
from ..examples import Example


def by_split(
    examples: Iterable[Example], folder: Path, suffix: str
) -> Iterator[tuple[IO[bytes], Iterable[Example]]]:
    """Yield each split's open label file, such as train.json, with that split's examples."""
    for split, own in groupby(examples, key=lambda example: example.split):
        with atomic_write(folder / f"{split}{suffix}") as file:
            yield file, own


def write_list(file: IO[bytes], entries: Iterable[Any]) -> None:
    """Write a JSON list with an entry on each line, without holding all entries in memory."""
    file.write(b"[")
    for number, entry in enumerate(entries):
        file.write((b",\n" if number else b"\n") + json.dumps(entry).encode())
    file.write(b"\n]\n")


def on_grid(rounded: np.ndarray, last: int) -> list[list[int]]:
    """Fit rounded corners (R, 4) into 0 to `last`, and widen a box that has lost its area."""
    start = rounded[:, :2].clip(0, last - 1)
    return np.hstack([start, rounded[:, 2:].clip(start + 1, last)]).astype(int).tolist()
