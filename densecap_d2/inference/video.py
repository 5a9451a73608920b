"""Reading and writing videos, and reading a camera."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ..data.pictures import check_shape
from ..errors import DenseCapError, choose, system_message
from ..files import atomic_write
from ..storage.overwriting import publish

# Each file ending, and the name of its container in FFmpeg.
CONTAINERS = {
    ".avi": "avi",
    ".m4v": "mp4",
    ".mkv": "matroska",
    ".mov": "mov",
    ".mp4": "mp4",
    ".mpeg": "mpeg",
    ".mpg": "mpeg",
    ".webm": "webm",
}
_USUAL_FPS = 25
_SLACK = 2.5  # Frames by which a whole video may fall short of the length that it states.
_BITS_A_PIXEL = 0.5

Frames = Iterator[tuple[np.ndarray, int, float]]  # BGR, the number from 0, and frames a second.


def is_video(path: Path) -> bool:
    return path.suffix.lower() in CONTAINERS


def read_video(path: Path, stride: int) -> Frames:
    """Every `stride`-th frame, upright. A damaged video gives what it has, and then an error."""
    import av  # Here, so that photos do not wait for it.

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


def _decode(path: Path, container: Any, stride: int) -> Frames:
    import av

    stream = container.streams.video[0]
    fps = float(stream.average_rate or stream.guessed_rate or _USUAL_FPS)
    if container.format.name == "avi":  # FFmpeg fits its duration to what is left of the file.
        seconds = float(stream.frames * stream.time_base)
    else:
        seconds = (container.duration or 0) / av.time_base
    read, reached, damaged = 0, 0.0, False
    for packet in container.demux():  # Of all tracks, since sound may outlast the pictures.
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
                bgr = np.rot90(frame.to_ndarray(format="bgr24"), round(frame.rotation / 90))
                yield np.ascontiguousarray(bgr), read, fps / stride
            read += 1
    total = stream.frames or round(seconds * fps)
    if not read or damaged or (read < total and reached < seconds - _SLACK / fps):
        stated = f"its {total}" if stream.frames else f"about {max(total, read)}"
        raise DenseCapError(
            f"{path} is cut short or damaged: {read} of {stated} frames could be read. "
            "Copy it again."
        )


@contextmanager
def write_video(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that takes the RGB frames. The file appears once it is whole."""
    import av

    kinds = {suffix: kind for suffix, kind in CONTAINERS.items() if kind != "webm"}
    kind = choose(f"The ending of {path}", path.suffix.lower(), kinds)
    rate = 1 / Fraction(1 / fps).limit_denominator(2**16 - 1)  # MPEG-4 has no finer clock.
    try:
        with atomic_write(path, publish) as file, av.open(file, "w", kind) as container:
            stream = container.add_stream("mpeg4", rate)

            def write(rgb: np.ndarray) -> None:
                if not stream.codec_context.is_open:
                    stream.height, stream.width = rgb.shape[:2]
                    stream.bit_rate = round(_BITS_A_PIXEL * stream.width * stream.height * fps)
                    stream.codec_context.bit_rate_tolerance = round(stream.bit_rate * (1 + 1 / fps))
                container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))

            yield write
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise DenseCapError(
            f"{path} cannot be written as a video ({error.strerror}). Name a file ending in .mp4."
        ) from error


def read_camera(number: int, stride: int) -> Frames:
    cv2 = opencv()
    camera = cv2.VideoCapture(number)
    try:
        fps = max(camera.get(cv2.CAP_PROP_FPS), 0) or _USUAL_FPS
        for read in count():
            if not camera.grab():
                break
            if read % stride == 0 and (frame := camera.retrieve()[1]) is not None:
                yield frame, read, fps / stride
        if read == 0:
            raise DenseCapError(f"Camera {number} gives no frames. Check that it is connected.")
    finally:
        camera.release()


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise DenseCapError(
            "A camera or a window needs OpenCV. Run `pip install opencv-python`."
        ) from error
    return cv2
