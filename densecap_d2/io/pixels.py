"""Converting a PIL image of any mode, colour space and orientation to upright 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from ..errors import DenseCapError

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_STRIP_PIXELS = 2**22  # A large picture is converted in strips, since each step copies it.


def to_bgr(picture: Image.Image, upright: bool = True, shrink: int = 1) -> np.ndarray:
    """Return the picture as a uint8 BGR array (H, W, 3). Transparent areas become white.

    Args:
        picture: An image of any mode. Its ICC profile, if it has one, is applied.
        upright: Whether to apply the orientation in its EXIF or XMP.
        shrink: The integer factor by which to downscale each side.
    """
    picture.load()
    white_at, (width, height) = white_level(picture), picture.size
    inverted = picture.mode.startswith("I") and _tag(picture, "PhotometricInterpretation") == 0
    rgb = Image.new("RGB", (-(-width // shrink), -(-height // shrink)))
    rows = shrink * max(_STRIP_PIXELS // (width * shrink), 1)
    for top in range(0, height, rows):
        strip = picture.crop((0, top, width, min(top + rows, height)))
        if white_at:  # Pillow's own conversion would clip at 255.
            grey = (np.asarray(strip, np.float32).clip(0, white_at) * (255 / white_at)).round()
            strip = Image.fromarray((255 - grey if inverted else grey).astype(np.uint8))
        strip = _to_srgb(strip, picture.info.get("icc_profile"))
        rgb.paste(strip.reduce(shrink), (0, top // shrink))
    if upright and (turn := _TURNS.get(_pending_orientation(picture))) is not None:
        rgb = rgb.transpose(turn)
    return np.ascontiguousarray(np.asarray(rgb)[:, :, ::-1])


def orientation_of(picture: Image.Image) -> int:
    """Return the orientation in the picture's EXIF or XMP, or 1 if none can be read."""
    # A PNG's EXIF may follow its pixels. Load them here, so that `except` hides no decoding error.
    if picture.format == "PNG":
        picture.load()
    try:
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
        return int(orientation or 1) if orientation in _TURNS else 1
    except Exception:  # Corrupt EXIF can raise anything, and viewers still show the picture.
        return 1


def upright_size(picture: Image.Image) -> tuple[int, int]:
    """Return the picture's (width, height) after its EXIF or XMP orientation is applied."""
    return picture.size[::-1] if _pending_orientation(picture) >= 5 else picture.size


def _pending_orientation(picture: Image.Image) -> int:
    return 1 if picture.format == "TIFF" else orientation_of(picture)  # Pillow turns a TIFF itself.


def _to_srgb(picture: Image.Image, profile: object) -> Image.Image:
    is_grey = picture.mode in ("L", "LA")
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    mode = "L" if is_grey else "CMYK" if picture.mode == "CMYK" else "RGB"
    if isinstance(profile, bytes) and (transform := _transform_to_srgb(profile, mode)):
        return transform.apply(picture.convert(mode))
    return picture.convert("RGB")


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the transform from an ICC profile to sRGB.

    Return None if the profile is sRGB already, is damaged, or does not match `mode`.
    """
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(own).startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError):
        return None


def white_level(picture: Image.Image, name: object = "The picture") -> int | None:
    """Return the pixel value of white in a 16-bit or float picture, or None for an 8-bit one.

    If the range is unknown, as for signed integers, raise an error that calls the picture `name`.
    """
    if picture.mode == "F":
        pixels = np.asarray(picture)
        low, high = pixels.min(), pixels.max()
        # Allow 10% of overshoot from filtering. A maximum far below 255 suggests some other range.
        for white in (1, 255):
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
    """Return a TIFF tag's value for the first channel, or None if the picture has no such tag."""
    value = getattr(picture, "tag_v2", {}).get(ExifTags.Base[name])
    return value[0] if isinstance(value, tuple) else value
