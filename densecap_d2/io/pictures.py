"""Reading picture files of any supported format, colour space and orientation."""

import io
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_avif  # noqa: F401 (it registers AVIF, which conda-forge builds Pillow without)
import pillow_heif
from PIL import Image, ImageSequence, PngImagePlugin

from ..errors import DenseCapError, first_line, system_message
from .pixels import to_bgr, upright_size, white_level

MAX_PIXELS = 120_000_000
MAX_JPEG_PIXELS = 250_000_000  # A JPEG can be decoded at a fraction of its size.
MAX_ASPECT = 5000  # The largest allowed ratio of the long side to the short side.
SUFFIXES = {
    ".apng",
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".heif",
    ".hif",
    ".jfif",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}

_ANIMATED_SUFFIXES = (".apng", ".avif", ".gif", ".png", ".webp")
_ANIMATED_FORMATS = ("AVIF", "GIF", "PNG", "WEBP")
_USUAL_MILLISECONDS = 100  # Browsers show a frame that states no duration for this long.

Source = str | os.PathLike | bytes

pillow_heif.register_heif_opener()
# Relax Pillow's size limit so that ours apply. It warns above its limit, and raises at double that.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS // 2)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors leave megabytes of XMP.


class Reduced(NamedTuple):
    """A picture as `read_reduced` returns it, with its size before any downscaling."""

    bgr: np.ndarray  # (H, W, 3), perhaps smaller than the picture.
    size: tuple[int, int]  # The picture's own width and height, upright.
    frames: int  # The number of frames or pages in the file. `bgr` is the first.


def is_metadata(name: str) -> bool:
    """Tell whether the name is that of a macOS metadata file (._NAME), as found in zip archives."""
    return name.startswith("._")


def check_shape(name: object, width: int, height: int) -> None:
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise DenseCapError(
            f"{name} is {width} x {height} pixels, and one side may be at most {MAX_ASPECT} times "
            "the other. Cut it into pieces."
        )


@contextmanager
def _open(source: Source, called: str | None = None) -> Iterator[Image.Image]:
    name = (called or "The picture's data") if isinstance(source, bytes) else source
    try:
        raw = io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(source)
        file = io.BufferedReader(raw)
        start = file.peek(16)
    except FileNotFoundError as error:
        raise DenseCapError(f"{name}: no such file. Check the path.") from error
    except OSError as error:
        raise DenseCapError(system_message(error, name)) from error
    limit = MAX_JPEG_PIXELS if start.startswith(b"\xff\xd8") else MAX_PIXELS
    try:
        with file, Image.open(file) as picture:
            if picture.format == "EPS":  # EPS is code, which Pillow would run with Ghostscript.
                raise Image.UnidentifiedImageError
            if picture.width * picture.height > limit:
                raise Image.DecompressionBombError
            check_shape(name, *picture.size)
            white_level(picture, name)
            yield picture
    except Image.DecompressionBombError as error:
        raise DenseCapError(
            f"{name} has more than {limit // 10**6} million pixels. Scale it down first."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise DenseCapError(f"{name} {_why_unknown(start)}") from error
    except (DenseCapError, MemoryError):
        raise
    except Exception as error:  # On a damaged file, Pillow's decoders raise errors of many kinds.
        raise DenseCapError(
            f"{name} cannot be read as a picture ({first_line(error)}). "
            "Copy it again, or save it as JPEG."
        ) from error


def _why_unknown(start: bytes) -> str:
    """Return the cause and the fix for a file that Pillow cannot open, given its first bytes."""
    if not start:
        return "is empty. Copy it again."
    if start.startswith(b"\0\5\x16\7"):
        return "holds macOS's metadata about a picture. Use the file without ._ before its name."
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "is a TIFF that is damaged, or of a kind that cannot be read. Save it as 8-bit RGB."
    return "cannot be read as a picture (unknown format). Copy it again, or save it as JPEG."


def read_picture(path: Source, size: tuple[int, int] | None = None) -> np.ndarray:
    """Read a picture, and apply its EXIF orientation.

    Args:
        path: The file, or its bytes.
        size: The (width, height) at which the picture was labelled. The result is resized to it. If
            the orientation swaps the sides and `size` is the stored size, the labels are taken to
            ignore EXIF, and the picture is not rotated.

    Returns:
        A uint8 BGR array (H, W, 3).
    """
    with _open(path) as picture:
        turned = upright_size(picture) != picture.size
        bgr = to_bgr(picture, upright=not (turned and size == picture.size))
    if size and size != bgr.shape[1::-1]:
        return np.array(Image.fromarray(bgr).resize(size, Image.Resampling.BILINEAR))
    return bgr


def read_reduced(path: Source, max_pixels: int = MAX_PIXELS, name: str | None = None) -> Reduced:
    """Read a picture, apply its EXIF orientation, and downscale it if it is large.

    Args:
        path: The file, or its bytes.
        max_pixels: A picture with more pixels is downscaled by an integer factor.
        name: The picture's name in error messages, if it is given as bytes.

    Returns:
        The uint8 BGR pixels (H, W, 3), the full (width, height), and the file's number of frames.
    """
    with _open(path, name) as picture:
        size, frames = upright_size(picture), _count_frames(picture)
        # `draft` lets a JPEG be decoded directly at 1/2, 1/4 or 1/8 of its size.
        if (shrink := _shrink(picture, max_pixels)) > 1:
            scale = 2 ** math.ceil(math.log2(shrink))
            picture.draft(None, (max(picture.width // scale, 1), max(picture.height // scale, 1)))
        return Reduced(to_bgr(picture, shrink=_shrink(picture, max_pixels)), size, frames)


def read_animation(path: Path) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each frame of an animated picture in BGR, with the seconds for which it is shown."""
    with _open(path) as picture:
        for frame in ImageSequence.Iterator(picture):
            bgr = to_bgr(frame)
            yield bgr, (frame.info.get("duration") or _USUAL_MILLISECONDS) / 1000


def is_animation(path: Path) -> bool:
    """Tell whether the file is a GIF, PNG, WebP or AVIF with several frames."""
    if path.suffix.lower() in _ANIMATED_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        # A bad file is reported later, when it is read.
        with suppress(DenseCapError), _open(path) as picture:
            return picture.format in _ANIMATED_FORMATS and getattr(picture, "is_animated", False)
    return False


def inspect_picture(path: str | os.PathLike) -> tuple[tuple[int, int], tuple[int, int]]:
    """Check that the whole picture decodes, and raise DenseCapError if it does not.

    Returns:
        Its (width, height) as stored, and its (width, height) after EXIF orientation.
    """
    with _open(path) as picture:
        sizes = picture.size, upright_size(picture)
        picture.draft("L", (1, 1))  # A JPEG decodes several times faster at an eighth of its size.
        picture.load()
    return sizes


def _shrink(picture: Image.Image, max_pixels: int) -> int:
    return math.ceil(math.sqrt(picture.width * picture.height / max_pixels))


def _count_frames(picture: Image.Image) -> int:
    """Count the frames or pages. The extra images in a JPEG, such as a depth map, do not count."""
    if picture.format in (*_ANIMATED_FORMATS, "TIFF"):
        with suppress(Exception):  # If a later frame is damaged, the first may still be readable.
            return getattr(picture, "n_frames", 1)
        picture.seek(0)
    return 1
