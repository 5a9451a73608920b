"""Reading videos, animated pictures and a camera."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import DenseCapError, system_message
from .pictures import check_shape, is_animation, read_animation

VIDEO_SUFFIXES = {
    *(".3g2", ".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".ogv", ".webm", ".wmv"),
}
_USUAL_FPS = 25
_SLACK = 2.5  # An intact video may be this many frames shorter than its stated duration.


class Frame(NamedTuple):
    bgr: np.ndarray
    number: int  # The first frame is 0.
    fps: float  # The source's frame rate divided by the stride.
    time: float | None = None  # Seconds from the start, or None if the source has no timestamps.


Frames = Iterator[Frame]


def is_video(path: Path) -> bool:
    """Tell whether the file is a video (by its extension) or an animated picture, such as a GIF."""
    return path.suffix.lower() in VIDEO_SUFFIXES or is_animation(path)


def read_video(path: Path, stride: int) -> Frames:
    """Yield every `stride`-th frame of a video or animated picture, rotated as a player shows it.

    A damaged video raises DenseCapError after its readable frames have been yielded.
    """
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        yield from _animate(path, stride)
        return
    import av  # Imported here, so that runs on photos start faster.

    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            if not container.streams.video:
                raise DenseCapError(
                    f"{path} has no video track. It holds only sound, or is cut short."
                    " Check that it is the right file."
                )
            yield from _decode(path, container, stride)
    except av.FFmpegError as error:
        raise DenseCapError(
            f"{path} cannot be read as a video ({error.strerror}). It may be cut short. "
            "Copy it again, or save it as MP4."
        ) from error
    except OSError as error:
        raise DenseCapError(system_message(error, path)) from error


def pixel_aspect(path: Path) -> Fraction:
    """Return the pixel aspect ratio (width / height) of a video's upright frames."""
    import av

    with path.open("rb") as file, av.open(file, "r") as container:
        stated = container.streams.video[0].sample_aspect_ratio or Fraction(1)
        aspect = Fraction(stated.numerator, stated.denominator)
        if aspect != 1 and _turn_of(next(container.decode(video=0)))[0]:
            return 1 / aspect
        return aspect


def _animate(path: Path, stride: int) -> Frames:
    time = 0.0
    for number, (bgr, seconds) in enumerate(read_animation(path)):
        if number % stride == 0:
            yield Frame(bgr, number, 1 / (seconds * stride), time)
        time += seconds


def _decode(path: Path, container: Any, stride: int) -> Frames:
    import av

    stream = container.streams.video[0]
    fps = float(stream.average_rate or stream.guessed_rate or _USUAL_FPS)
    began = (container.start_time or 0) / av.time_base
    read, reached, damaged = 0, 0.0, False
    for packet in container.demux():  # Read all tracks, since sound may outlast the pictures.
        if (start := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = max(reached, (start + (packet.duration or 0)) * packet.time_base)
        if packet.stream is not stream:
            continue
        damaged |= packet.is_corrupt
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            frames, damaged = [], True
        for frame in frames:
            if read % stride == 0:
                check_shape(path, frame.width, frame.height)
                time = None if frame.time is None else frame.time - began
                yield Frame(_as_played(frame), read, fps / stride, time)
            read += 1
    seconds = (container.duration or 0) / av.time_base
    total = stream.frames or round(seconds * fps)
    # An AVI's frame count includes empty time slots, so check the file's length instead.
    if container.format.name == "avi":
        is_short = _lacks_bytes(path)
    else:
        is_short = reached < seconds - _SLACK / fps
    if not read or damaged or (read < total and is_short):
        stated = f"its {total}" if stream.frames else f"about {max(total, read)}"
        raise DenseCapError(
            f"{path} is cut short or damaged: {read} of {stated} frames could be read. "
            "Copy it again."
        )


def _lacks_bytes(avi: Path) -> bool:
    """Tell whether an AVI file is shorter than its RIFF headers state."""
    end = 0
    with avi.open("rb") as file:
        while (header := file.read(8)).startswith(b"RIFF"):
            end = file.seek(int.from_bytes(header[4:], "little"), 1)
    return end > avi.stat().st_size


def _as_played(frame: Any) -> np.ndarray:
    transposes, across, down = _turn_of(frame)
    bgr = frame.to_ndarray(format="bgr24")
    return np.ascontiguousarray((bgr.swapaxes(0, 1) if transposes else bgr)[::down, ::across])


def _turn_of(frame: Any) -> tuple[bool, int, int]:
    """Return whether a player swaps the frame's axes, and the signs (1 or -1) of x and y after it.

    The display matrix takes (x, y) to (a x + c y, b x + d y), so it may mirror as well as rotate.
    """
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()
    transposes = abs(b) > abs(a)
    across, down = (c, b) if transposes else (a, d)
    return transposes, -1 if across < 0 else 1, -1 if down < 0 else 1


def read_camera(number: int, stride: int) -> Frames:
    cv2 = opencv()
    camera = cv2.VideoCapture(number)
    try:
        fps = max(camera.get(cv2.CAP_PROP_FPS), 0) or _USUAL_FPS
        for read in count():
            if not camera.grab():
                break
            if read % stride == 0 and (frame := camera.retrieve()[1]) is not None:
                yield Frame(frame, read, fps / stride)
        if read == 0:
            raise DenseCapError(f"Camera {number} gives no frames. Check that it is connected.")
    finally:
        camera.release()


def opencv() -> Any:
    """Import and return the optional `cv2`, or raise an error that says how to install it."""
    try:
        import cv2
    except ImportError as error:
        raise DenseCapError(
            "A camera or a window needs OpenCV. Run `pip install opencv-python`."
        ) from error
    return cv2
