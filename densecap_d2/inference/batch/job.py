"""The work of `predict`, in a form that can be sent to another process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import DenseCapError
from ...structures import Regions
from ..captioner import DenseCaptioner
from ..result import Description
from ..sources import Picture, read_ahead
from .startup import long_lived


class Failure(NamedTuple):
    file_name: str
    error: DenseCapError


Outcome = Description | Failure
Wanted = Callable[[Picture], bool]


@dataclass
class Job:
    model: str | None  # As `DenseCaptioner.load` takes it. It is loaded on first use.
    device: str | None
    overrides: list[str]
    batch_size: int
    frame_stride: int
    options: dict[str, Any]  # Keyword arguments for `DenseCaptioner.describe_all`.
    boxes: dict[str, np.ndarray] | None  # The boxes (R, 4) to caption, by file name.
    objects: dict[str, Regions | None] | None  # The context objects, by file name.
    needs_pixels: bool  # Whether any output uses a result's `image`.

    def run(self, files: Iterable[Path], wanted: Wanted | None = None) -> Iterator[Outcome]:
        """Yield a result for each picture or video frame, and a `Failure` for each unreadable file.

        The outcomes are in the order of `files`. If `wanted` is given, only the pictures and frames
        for which it returns True are described.
        """
        # Files are read ahead of the model. To keep the outcomes in order, this queue holds a None
        # for each picture whose result is pending, and the failures in their places between them.
        waiting: deque[Failure | None] = deque()

        def pictures() -> Iterator[Picture]:
            for file, contents in read_ahead(files, self.frame_stride, self.batch_size):
                try:
                    for picture in filter(wanted, contents):
                        waiting.append(None)
                        yield picture
                except DenseCapError as error:  # Copy it, as its traceback holds on to the pixels.
                    waiting.append(Failure(str(file), DenseCapError(str(error))))

        for result in self._describe(pictures()):
            yield from iter(waiting.popleft, None)
            yield result
        yield from filter(None, waiting)

    def _describe(self, pictures: Iterable[Any]) -> Iterator[Description]:
        boxes, objects = self.boxes, self.objects
        return self._captioner.describe_all(
            pictures,
            boxes=None if boxes is None else boxes.__getitem__,
            objects=None if objects is None else objects.__getitem__,
            batch_size=self.batch_size,
            **self.options,
        )

    @cached_property
    def _captioner(self) -> DenseCaptioner:
        with long_lived():
            return DenseCaptioner.load(self.model, self.device, self.overrides)
