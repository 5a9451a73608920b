"""Reading pictures, however they were saved."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import DenseCapError, first_line

MAX_PIXELS = 120_000_000
_HEIF = (".heic", ".heif")
SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
    *_HEIF,
}

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules.


@contextmanager
def _open(source: str | os.PathLike | bytes) -> Iterator[Image.Image]:
    path = "The picture's data" if isinstance(source, bytes) else source
    too_large = f"{path} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down first."
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise DenseCapError(too_large)
            yield picture
    except Image.DecompressionBombError as error:
        raise DenseCapError(too_large) from error
    except FileNotFoundError as error:
        raise DenseCapError(f"{path}: no such file. Check the path.") from error
    except (OSError, SyntaxError, ValueError) as error:
        if Path(path).suffix.lower() in _HEIF and ".heic" not in Image.registered_extensions():
            raise DenseCapError(f"{path} is HEIC. To read it, pip install pillow-heif.") from error
        cause = (
            "unknown format"
            if isinstance(error, Image.UnidentifiedImageError)
            else first_line(error)
        )
        raise DenseCapError(
            f"{path} cannot be read as a picture ({cause}). Copy it again, or save it as JPEG."
        ) from error


def read_picture(
    path: str | os.PathLike | bytes, size: tuple[int, int] | None = None
) -> np.ndarray:
    """The picture in BGR (H, W, 3), upright, from a file or from a file's bytes.

    `size` is the width and height that its boxes were drawn at. The picture is brought to that
    size: by leaving it unturned if that is how it was labelled, and otherwise by scaling.
    """
    with _open(path) as picture:
        turned = _upright_size(picture) != picture.size
        bgr = to_bgr(picture, upright=not (turned and size == picture.size))
    if size and size != bgr.shape[1::-1]:
        return np.array(Image.fromarray(bgr).resize(size, Image.Resampling.BILINEAR))
    return bgr


def to_bgr(picture: Image.Image, upright: bool = True) -> np.ndarray:
    """Eight-bit BGR from any mode. What is transparent becomes white."""
    if upright:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # Sixteen bits, which Pillow's own conversion would clip.
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    if picture.mode == "F" and (values := np.asarray(picture)).max() <= 1:
        picture = Image.fromarray((values.clip(0) * 255).round().astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return np.ascontiguousarray(np.asarray(picture.convert("RGB"))[:, :, ::-1])


def inspect_picture(path: str | os.PathLike) -> tuple[tuple[int, int], tuple[int, int]]:
    """Check that the whole picture decodes. Returns its size as stored, and upright."""
    with _open(path) as picture:
        sizes = picture.size, _upright_size(picture)
        picture.draft("L", (1, 1))  # A JPEG decodes several times faster at an eighth of its size.
        picture.load()
    return sizes


def _upright_size(picture: Image.Image) -> tuple[int, int]:
    # Pillow turns a TIFF by itself.
    sideways = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return picture.size[::-1] if sideways and picture.format != "TIFF" else picture.size
