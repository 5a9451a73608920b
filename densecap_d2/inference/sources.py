"""Reading pictures from paths, folders, globs, bytes, PIL images, arrays and videos."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import DenseCapError, system_message
from ..io.listing import LeftOut, Listing, OnError, Siblings
from ..io.pictures import MAX_PIXELS, check_shape, is_metadata, read_reduced
from ..io.pixels import to_bgr
from ..io.video import VIDEO_SUFFIXES, is_video, read_video

logger = logging.getLogger(__name__)


@dataclass
class Picture:
    bgr: np.ndarray
    file_name: str | None = None
    frame: int | None = None  # The frame's number in its video, from 0.
    fps: float | None = None  # The rate at which a video's frames come, after the stride.
    time: float | None = None  # The second of the video at which this frame is shown.
    # The file's own width and height. `bgr` may be smaller.
    full_size: tuple[int, int] | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Return the width and height in which boxes are measured."""
        return self.full_size or (self.bgr.shape[1], self.bgr.shape[0])


Input = str | os.PathLike | bytes | bytearray | memoryview | Image.Image | np.ndarray | Picture


def fail(error: DenseCapError) -> None:
    raise error


def expand(
    inputs: Input | Iterable[Input], on_error: OnError = fail, left_out: LeftOut | None = None
) -> Iterator[Any]:
    """Yield each input, with folders and globs replaced by their files in sorted order.

    Args:
        inputs: one input or several. A path is yielded as a `Path`, and anything else unchanged.
        on_error: called with the error for a path that cannot be listed or matches nothing.
        left_out: counts the entries that are skipped as hidden, or as not pictures or videos. A
            warning at the end reports them.
    """
    for item in expand_by_folder(inputs, on_error, left_out):
        if isinstance(item, Siblings):
            yield from (item.folder / name for name in item.names)
        else:
            yield item


def expand_by_folder(
    inputs: Input | Iterable[Input | Siblings],
    on_error: OnError = fail,
    left_out: LeftOut | None = None,
) -> Iterator[Any]:
    """Yield what `expand` does, but with the files as `Siblings`, which it also takes."""
    left_out = LeftOut() if left_out is None else left_out
    for item in [inputs] if isinstance(inputs, Input) else inputs:
        if not isinstance(item, str | os.PathLike):
            yield item
            continue
        path = Path(item).expanduser()
        if os.path.isfile(path):  # noqa: PTH113
            if not is_metadata(path.name):
                yield Siblings.of(path)
            continue
        listing = Listing(on_error, left_out)
        files = listing.of_folder(path) if os.path.isdir(path) else listing.of_glob(path)  # noqa: PTH112
        if first := next(files, None):
            yield first
            yield from files
        else:
            on_error(DenseCapError(_why_nothing(item, path)))
    if left_out:
        logger.warning("%s", left_out)


def read(
    items: Iterable[Any], frame_stride: int = 1, on_error: OnError = fail
) -> Iterator[Picture]:
    """Yield the pictures and video frames of the items that `expand` gave."""
    for item in items:
        try:
            yield from (
                read_file(item, frame_stride) if isinstance(item, Path) else [to_picture(item)]
            )
        except DenseCapError as error:
            on_error(error)


def read_file(path: Path, frame_stride: int = 1) -> Iterator[Picture]:
    """Yield the file's picture, or each frame of a video."""
    if is_video(path):
        for bgr, frame, fps, time in read_video(path, frame_stride):
            yield Picture(bgr, str(path), frame, fps, time)
    else:
        yield read_still(path, str(path))


def read_ahead(
    files: Iterable[Path], frame_stride: int, count: int
) -> Iterator[tuple[Path, Iterator[Picture]]]:
    """Yield each file with an iterator over its pictures, as `read_file` returns it.

    A background thread decodes the still pictures among the next `count` files. A video's frames
    are decoded only on demand.
    """

    def when_ready(picture: Future[list[Picture]]) -> Iterator[Picture]:
        yield from picture.result()

    waiting: deque[tuple[Path, Iterator[Picture]]] = deque()
    with ThreadPoolExecutor(max_workers=1) as reader:
        for file in files:
            pictures = read_file(file, frame_stride)
            if not is_video(file):
                pictures = when_ready(reader.submit(list, pictures))
            waiting.append((file, pictures))
            if len(waiting) > count:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()


def to_picture(item: Input) -> Picture:
    """Read one still picture from any of the forms that `DenseCaptioner` takes."""
    if isinstance(item, Picture):
        return item
    if isinstance(item, str | os.PathLike):
        if (path := Path(item).expanduser()).is_dir() or path.suffix.lower() in VIDEO_SUFFIXES:
            raise DenseCapError(f"{item} is not one picture. Use describe_all or search for many.")
        return read_still(path, str(path))
    if isinstance(item, bytes | bytearray | memoryview):
        return read_still(bytes(item), None)
    if isinstance(item, Image.Image):
        check_shape("The picture", *item.size)
        return Picture(to_bgr(item))
    if isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.size:
        bgr = np.dstack([item] * 3) if item.ndim == 2 else item
        if bgr.shape[2:] == (3,):
            check_shape("The picture", bgr.shape[1], bgr.shape[0])
            return Picture(bgr)
    kind = f"an array of {item.dtype} {item.shape}" if isinstance(item, np.ndarray) else type(item)
    raise DenseCapError(
        f"Got {kind}. Give a path, a file's bytes, a PIL image, or a BGR array of uint8 (H, W, 3)."
    )


def read_still(source: Path | bytes, name: str | None, max_pixels: int = MAX_PIXELS) -> Picture:
    """Read one picture from a file or its bytes, and warn if there are more frames or pages."""
    bgr, size, frames = read_reduced(source, max_pixels, name)
    if frames > 1:
        logger.warning(
            "%s has %d frames or pages, and only the first is read.", name or "The picture", frames
        )
    return Picture(bgr, name, full_size=size)


def _why_nothing(item: object, path: Path) -> str:
    try:
        if path.is_dir():
            return f"{item} holds no pictures or videos that can be listed. Check the path."
    except OSError as error:
        return system_message(error)
    return f"{item} matches no picture or video. Check the path."
