"""Reading pictures, however they were saved."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import DenseCapError, first_line, system_message

MAX_PIXELS = 120_000_000
MAX_ASPECT = 5000  # The long side over the short one.
SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".heif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules.


def is_metadata(name: str) -> bool:
    """Whether this is the file that macOS leaves beside another on a foreign disk or in a zip."""
    return name.startswith("._")


def check_shape(name: object, width: int, height: int) -> None:
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise DenseCapError(
            f"{name} is {width} x {height} pixels, and one side may be at most {MAX_ASPECT} times "
            "the other. Cut it into pieces."
        )


@contextmanager
def _open(source: str | os.PathLike | bytes) -> Iterator[Image.Image]:
    name = "The picture's data" if isinstance(source, bytes) else source
    try:
        raw = io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(source)
        file = io.BufferedReader(raw)
        start = file.peek(16)
    except FileNotFoundError as error:
        raise DenseCapError(f"{name}: no such file. Check the path.") from error
    except OSError as error:
        raise DenseCapError(system_message(error, name)) from error
    try:
        with file, Image.open(file) as picture:
            if picture.format == "EPS":  # A program, which Pillow would have Ghostscript run.
                raise Image.UnidentifiedImageError
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            check_shape(name, *picture.size)
            _white_level(picture, name)
            yield picture
    except Image.DecompressionBombError as error:
        raise DenseCapError(
            f"{name} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down first."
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
    """The cause and the fix, for a file with these first bytes that Pillow does not know."""
    if not start:
        return "is empty. Copy it again."
    if start.startswith(b"\0\5\x16\7"):
        return "holds macOS's metadata about a picture. Use the file without ._ before its name."
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "is a TIFF that is damaged, or of a kind that cannot be read. Save it as 8-bit RGB."
    if start[4:12] in (b"ftypavif", b"ftypavis") and ".avif" not in Image.registered_extensions():
        return "is AVIF. To read it, pip install --upgrade pillow."
    is_heic = start[4:].startswith((b"ftyphe", b"ftypmif1", b"ftypmsf1"))
    if is_heic and ".heic" not in Image.registered_extensions():
        return "is HEIC. To read it, pip install pillow-heif."
    return "cannot be read as a picture (unknown format). Copy it again, or save it as JPEG."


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
    white_at = _white_level(picture)
    inverted = picture.mode.startswith("I") and _tag(picture, "PhotometricInterpretation") == 0
    if upright:
        picture = ImageOps.exif_transpose(picture)
    if white_at:  # Pillow's own conversion would clip at 255.
        grey = (np.asarray(picture, np.float32).clip(0, white_at) * (255 / white_at)).round()
        picture = Image.fromarray((255 - grey if inverted else grey).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return np.ascontiguousarray(np.asarray(picture.convert("RGB"))[:, :, ::-1])


def _white_level(picture: Image.Image, name: object = "The picture") -> int | None:
    """The value of white in a picture with more than eight bits a pixel."""
    if picture.mode == "F":
        pixels = np.asarray(picture)
        low, high = pixels.min(), pixels.max()
        for white in (1, 255):  # Filters overshoot a little. What is far darker has another scale.
            if low >= -white / 10 and high <= white * 1.1 and (white == 1 or high >= white / 8):
                return white
        values = f"floating-point values from {low:g} to {high:g}"
    elif picture.mode == "I" and picture.format in ("PNG", "PPM"):
        return 2**16 - 1
    elif picture.mode == "I" or _tag(picture, "SampleFormat") == 2:
        values = "signed or 32-bit integers"
    elif picture.mode.startswith("I;16"):
        return 2 ** (_tag(picture, "BitsPerSample") or 16) - 1
    else:
        return None
    raise DenseCapError(
        f"{name} holds {values}, which do not say what is black and what is white. "
        "Save it with 8 or 16 bits, unsigned."
    )


def _tag(picture: Image.Image, name: str) -> int | None:
    """A TIFF's tag, for the first channel."""
    value = getattr(picture, "tag_v2", {}).get(ExifTags.Base[name])
    return value[0] if isinstance(value, tuple) else value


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
