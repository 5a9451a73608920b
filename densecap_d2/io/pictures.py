"""Reading pictures, however they were saved."""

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
MAX_ASPECT = 5000  # The long side over the short one.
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
# Our limits rule. Pillow warns above its own, and refuses above twice that.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS // 2)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors leave megabytes of XMP.


class Reduced(NamedTuple):
    bgr: np.ndarray  # (H, W, 3), perhaps smaller than the picture.
    size: tuple[int, int]  # The picture's own width and height, upright.
    frames: int  # How many frames or pages the file has. These pixels are the first one's.


def is_metadata(name: str) -> bool:
    """Tell whether this is a file that macOS leaves beside another, as in a zip archive."""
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
            if picture.format == "EPS":  # A program, which Pillow would have Ghostscript run.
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
    """Word the cause and the fix for a file that Pillow cannot open, from its first bytes."""
    if not start:
        return "is empty. Copy it again."
    if start.startswith(b"\0\5\x16\7"):
        return "holds macOS's metadata about a picture. Use the file without ._ before its name."
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "is a TIFF that is damaged, or of a kind that cannot be read. Save it as 8-bit RGB."
    return "cannot be read as a picture (unknown format). Copy it again, or save it as JPEG."


def read_picture(path: Source, size: tuple[int, int] | None = None) -> np.ndarray:
    """Read a picture from a file or its bytes, upright and in BGR (H, W, 3).

    `size` is the width and height that its boxes were drawn at. The picture is brought to that
    size: by leaving it unturned if that is how it was labelled, and otherwise by scaling.
    """
    with _open(path) as picture:
        turned = upright_size(picture) != picture.size
        bgr = to_bgr(picture, upright=not (turned and size == picture.size))
    if size and size != bgr.shape[1::-1]:
        return np.array(Image.fromarray(bgr).resize(size, Image.Resampling.BILINEAR))
    return bgr


def read_reduced(path: Source, max_pixels: int = MAX_PIXELS, name: str | None = None) -> Reduced:
    """Read a picture upright, and reduce it by a whole factor if it has over `max_pixels`.

    `name` is what messages call a picture that is given as bytes.
    """
    with _open(path, name) as picture:
        size, frames = upright_size(picture), _count_frames(picture)
        if (shrink := _shrink(picture, max_pixels)) > 1:  # A JPEG can be decoded at that size.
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
        with suppress(DenseCapError), _open(path) as picture:  # Reading it says what is wrong.
            return picture.format in _ANIMATED_FORMATS and getattr(picture, "is_animated", False)
    return False


def inspect_picture(path: str | os.PathLike) -> tuple[tuple[int, int], tuple[int, int]]:
    """Check that the whole picture decodes. Returns its size as stored, and upright."""
    with _open(path) as picture:
        sizes = picture.size, upright_size(picture)
        picture.draft("L", (1, 1))  # A JPEG decodes several times faster at an eighth of its size.
        picture.load()
    return sizes


def _shrink(picture: Image.Image, max_pixels: int) -> int:
    return math.ceil(math.sqrt(picture.width * picture.height / max_pixels))


def _count_frames(picture: Image.Image) -> int:
    """Count frames or pages. A phone's JPEG may hold a depth map too, which is neither."""
    if picture.format in (*_ANIMATED_FORMATS, "TIFF"):
        with suppress(Exception):  # A later frame is damaged, and the first may be whole.
            return getattr(picture, "n_frames", 1)
        picture.seek(0)
    return 1
