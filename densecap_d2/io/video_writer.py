"""Writing an annotated video with the timing, pixel aspect ratio and sound of its source."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DenseCapError, choose
from .files import atomic_write
from .overwriting import publish
from .video import VIDEO_SUFFIXES, pixel_aspect

logger = logging.getLogger(__name__)

# Maps each supported extension to FFmpeg's names for its container and its audio codec.
_FORMATS = {
    ".avi": ("avi", "mp2"),
    ".m4v": ("mp4", "aac"),
    ".mkv": ("matroska", "aac"),
    ".mov": ("mov", "aac"),
    ".mp4": ("mp4", "aac"),
    ".mpeg": ("mpeg", "mp2"),
    ".mpg": ("mpeg", "mp2"),
}
# The time base in seconds. It suits the usual frame rates, and MPEG-4's finest is 1/65,535.
_TICK = Fraction(1, 60_000)
_BITS_A_PIXEL = 0.5
_SAMPLE_RATE = 48_000


@contextmanager
def write_video(path: Path, fps: float, source: Path | None = None) -> Iterator[Callable]:
    """Open a video for writing. The file appears at `path` only if the `with` block succeeds.

    Args:
        path: The output, whose extension selects the container. A user's file at this path is
            renamed to NAME.kept.EXT.
        fps: The frame rate, which also times the frames that have no timestamp.
        source: The video that the frames come from. Its sound and pixel aspect ratio are copied.

    Yields:
        A function `write(rgb, time=None)`, which takes a uint8 RGB frame (H, W, 3) and its
        timestamp in seconds.
    """
    import av

    kind, sound_codec = choose(f"The ending of {path}", path.suffix.lower(), _FORMATS)
    try:
        with ExitStack() as stack:
            file = stack.enter_context(atomic_write(path, publish))
            container = stack.enter_context(av.open(file, "w", kind))
            pictures, sound = _PictureTrack(container, fps), None
            if source and source.suffix.lower() in VIDEO_SUFFIXES:
                pictures.stream.codec_context.sample_aspect_ratio = pixel_aspect(source)
                original = stack.enter_context(av.open(stack.enter_context(source.open("rb")), "r"))
                if original.streams.audio:
                    sound = _SoundTrack(container, sound_codec, original, source)

            def write(rgb: np.ndarray, time: float | None = None) -> None:
                pictures.write(rgb, time)
                if sound:
                    sound.copy_until(time or 0)

            yield write
            pictures.finish()
            if sound:
                sound.finish()
    except av.FFmpegError as error:
        raise DenseCapError(
            f"{path} cannot be written as a video ({error.strerror}). Name a file ending in .mp4."
        ) from error


class _PictureTrack:
    def __init__(self, container: Any, fps: float) -> None:
        self._container, self._last = container, -1
        self._period = Fraction(1 / fps).limit_denominator(2**16 - 1)
        # An AVI stores an entry for every tick of its time base, so use one tick per frame.
        self._tick = self._period if container.format.name == "avi" else _TICK
        self._written = 0
        self.stream = container.add_stream("mpeg4", 1 / self._period)
        self.stream.time_base = self.stream.codec_context.time_base = self._tick

    def write(self, rgb: np.ndarray, time: float | None) -> None:
        import av

        stream = self.stream
        if not self._written:
            stream.height, stream.width = rgb.shape[:2]
            stream.bit_rate = round(_BITS_A_PIXEL * stream.width * stream.height / self._period)
            stream.codec_context.bit_rate_tolerance = round(stream.bit_rate * (1 + self._period))
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        seconds = self._written * self._period if time is None else time
        frame.pts = self._last = max(round(seconds / self._tick), self._last + 1)
        frame.time_base = self._tick
        self._written += 1
        self._store(stream.encode(frame))

    def finish(self) -> None:
        self._store(self.stream.encode())

    def _store(self, packets: list) -> None:
        for packet in packets:
            packet.duration = round(self._period / self._tick)  # Only the last frame's is used.
            self._container.mux(packet)


class _SoundTrack:
    """Re-encodes the source's first audio track, as the new container may not allow its codec."""

    def __init__(self, container: Any, codec: str, original: Any, source: Path) -> None:
        self._container = container
        self._stream = container.add_stream(codec, _SAMPLE_RATE, layout="stereo")
        self._frames = self._decode(original, source)

    def copy_until(self, seconds: float) -> None:
        for frame in self._frames:
            self._container.mux(self._stream.encode(frame))
            if frame.time > seconds:
                return

    def finish(self) -> None:
        self.copy_until(np.inf)
        self._container.mux(self._stream.encode())

    def _decode(self, original: Any, source: Path) -> Iterator[Any]:
        """Yield gapless audio frames in the encoder's format, timed from the video's start."""
        import av

        resampler = av.AudioResampler(self._stream.format, "stereo", _SAMPLE_RATE)
        position = None  # In samples.
        try:
            for decoded in original.decode(audio=0):
                if position is None:
                    delay = (decoded.time or 0) - (original.start_time or 0) / av.time_base
                    position = max(round(delay * _SAMPLE_RATE), 0)
                for frame in resampler.resample(decoded):
                    frame.pts, frame.time_base = position, Fraction(1, _SAMPLE_RATE)
                    position += frame.samples
                    yield frame
        except (av.FFmpegError, ValueError):
            logger.warning(
                "Not all of the sound of %s can be read. Its drawing lacks some.", source
            )
