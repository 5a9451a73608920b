"""From what a user names to pictures: paths, folders, globs, bytes, images, arrays and videos."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.pictures import SUFFIXES, read_picture, to_bgr
from ..errors import DenseCapError

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"}

Input = str | os.PathLike | bytes | bytearray | memoryview | Image.Image | np.ndarray
OnError = Callable[[DenseCapError], None]


@dataclass
class Picture:
    bgr: np.ndarray
    file_name: str | None = None
    frame: int | None = None  # Its number in a video, from 0.
    fps: float | None = None  # The rate at which a video's frames come, after the stride.


def fail(error: DenseCapError) -> None:
    raise error


def expand(inputs: Input | Iterable[Input], on_error: OnError = fail) -> Iterator[Any]:
    """Each input, with folders and globs replaced by the paths of their files, in sorted order."""
    for item in [inputs] if isinstance(inputs, Input) else inputs:
        if not isinstance(item, str | os.PathLike):
            yield item
            continue
        path = Path(item).expanduser()
        if path.is_file():
            yield path
            continue
        found = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        if files := sorted({file for entry in found for file in _media_in(entry)}):
            yield from files
        else:
            cause = (
                "holds no pictures or videos" if path.is_dir() else "matches no picture or video"
            )
            on_error(DenseCapError(f"{item} {cause}. Check the path."))


def read(
    items: Iterable[Any], frame_stride: int = 1, on_error: OnError = fail
) -> Iterator[Picture]:
    """The pictures of `expand`'s items, one at a time."""
    for item in items:
        try:
            if isinstance(item, Path) and is_video(item):
                yield from read_video(item, frame_stride)
            else:
                yield to_picture(item)
        except DenseCapError as error:
            on_error(error)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def to_picture(item: Input | Picture) -> Picture:
    if isinstance(item, Picture):
        return item
    if isinstance(item, str | os.PathLike):
        if (path := Path(item).expanduser()).is_dir() or is_video(path):
            raise DenseCapError(f"{item} is not one picture. Use describe_all or search for many.")
        return Picture(read_picture(path), str(path))
    if isinstance(item, bytes | bytearray | memoryview):
        return Picture(read_picture(bytes(item)))
    if isinstance(item, Image.Image):
        return Picture(to_bgr(item))
    if isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.size:
        if item.shape[2:] == (3,):
            return Picture(item)
        if item.ndim == 2:
            return Picture(np.dstack([item] * 3))
    kind = f"an array of {item.dtype} {item.shape}" if isinstance(item, np.ndarray) else type(item)
    raise DenseCapError(
        f"Got {kind}. Give a path, a file's bytes, a PIL image, or a BGR array of uint8 (H, W, 3)."
    )


def read_video(source: Path | int, stride: int) -> Iterator[Picture]:
    """Every `stride`-th frame of a video file, or of the camera with this number."""
    cv2 = opencv()
    name = f"camera {source}" if isinstance(source, int) else str(source)
    capture = cv2.VideoCapture(source if isinstance(source, int) else str(source.resolve()))
    try:
        fps, count = max(capture.get(cv2.CAP_PROP_FPS), 0) or 25, 0
        while capture.grab():
            if count % stride == 0 and (frame := capture.retrieve()[1]) is not None:
                yield Picture(frame, name, count, fps / stride)
            count += 1
        if count == 0:
            fix = (
                "Check that it is connected" if isinstance(source, int) else "Save it again as MP4"
            )
            raise DenseCapError(f"{name} gives no frames that OpenCV can read. {fix}.")
    finally:
        capture.release()


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise DenseCapError("Video needs OpenCV. Run `pip install opencv-python`.") from error
    return cv2


def _media_in(path: Path) -> Iterator[Path]:
    """The file itself, or a folder's files at any depth, without hidden ones."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.suffix.lower() in SUFFIXES | VIDEO_SUFFIXES and not hidden and not file.is_dir():
            yield file
