"""The work of `predict`, in a form that can be sent to another process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import DenseCapError
from ...io.identity import identity_or_none
from ...structures import Regions, to_bbox, to_corners
from ..captioner import DenseCaptioner
from ..result import Description
from ..sources import Picture, read_ahead
from .given_boxes import GivenBoxes
from .startup import long_lived


@dataclass(eq=False)
class Identified(Description):
    """A result, with the hash that its file had when the picture was read."""

    identity: str | None = None  # None if no output needs it.


class Failure(NamedTuple):
    file_name: str
    error: DenseCapError


Outcome = Identified | Failure
Wanted = Callable[[Picture], bool]


@dataclass
class Job:
    model: str | None  # As `DenseCaptioner.load` takes it. It is loaded on first use.
    device: str | None
    overrides: list[str]
    batch_size: int
    frame_stride: int
    options: dict[str, Any]  # Keyword arguments for `DenseCaptioner.describe_all`.
    boxes: GivenBoxes | None  # The boxes to caption.
    objects: dict[str, Regions | None] | None  # The context objects, by file name.
    needs_pixels: bool  # Whether any output uses a result's `image`.
    needs_identity: bool  # Whether any output uses a result's `identity`.

    def run(self, files: Iterable[Path], wanted: Wanted | None = None) -> Iterator[Outcome]:
        """Yield a result for each picture or video frame, and a `Failure` for each unreadable file.

        The outcomes are in the order of `files`. If `wanted` is given, only the pictures and frames
        for which it returns True are described.
        """
        # Files are read ahead of the model. To keep the outcomes in order, this queue holds the
        # identity of each picture whose result is pending, and the failures in their places.
        waiting: deque[Failure | str | None] = deque()
        identities: deque[str | None] = deque()  # One for each file that is being read ahead.

        def identified() -> Iterator[Path]:
            for file in files:
                identities.append(identity_or_none(file) if self.needs_identity else None)
                yield file

        def pictures() -> Iterator[Picture]:
            for file, contents in read_ahead(identified(), self.frame_stride, self.batch_size):
                identity = identities.popleft()
                try:
                    for picture in filter(wanted, unchanged(file, identity, contents)):
                        waiting.append(identity)
                        yield picture
                except DenseCapError as error:  # Copy it, as its traceback holds on to the pixels.
                    waiting.append(Failure(str(file), DenseCapError(str(error))))

        for result in self._describe(pictures()):
            while isinstance(first := waiting.popleft(), Failure):
                yield first
            # Round the boxes as the journal does, so that a resumed run draws the same pixels.
            result.boxes = to_corners([to_bbox(box) for box in result.boxes])
            yield Identified(**vars(result), identity=first)
        yield from (failure for failure in waiting if isinstance(failure, Failure))

    def _describe(self, pictures: Iterator[Picture]) -> Iterator[Description]:
        if (first := next(pictures, None)) is None:  # Then the model need not be loaded.
            return iter(())
        pictures, boxes, objects = chain([first], pictures), None, self.objects
        if self.boxes is not None:
            pictures, boxes = _with_boxes(pictures, self.boxes)
        return self._captioner.describe_all(
            pictures,
            boxes=boxes,
            objects=None if objects is None else objects.__getitem__,
            batch_size=self.batch_size,
            **self.options,
        )

    @cached_property
    def _captioner(self) -> DenseCaptioner:
        with long_lived():
            return DenseCaptioner.load(self.model, self.device, self.overrides)


def _with_boxes(
    pictures: Iterator[Picture], given: GivenBoxes
) -> tuple[Iterator[Picture], Callable[[str], Any]]:
    """Return the pictures, and a function that gives the boxes of each in turn.

    `describe_all` asks for boxes by the file's name alone, which a video's frames share.
    """
    frames: deque[int] = deque()

    def noting_frames() -> Iterator[Picture]:
        for picture in pictures:
            frames.append(picture.frame or 0)
            yield picture

    return noting_frames(), lambda name: given.get((name, frames.popleft()), given[name])


def unchanged(file: Path, identity: str | None, pictures: Iterable[Picture]) -> Iterator[Picture]:
    """Yield the pictures that are read from `file`, and raise if it no longer has this identity."""
    for picture in pictures:
        if identity and identity_or_none(file) not in (identity, None):
            raise DenseCapError(f"{file} changed while it was read. Run the command again.")
        yield picture
