import errno
import io

import numpy as np
import pytest
import tifffile
from helpers import write_picture
from PIL import Image, ImageFile

from densecap_d2 import DenseCapError
from densecap_d2.data.pictures import inspect_picture, read_picture

RGB = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8))
GREY, PALETTE = RGB.convert("L"), RGB.quantize(16)
SIDEWAYS = Image.Exif()
SIDEWAYS[274] = 6


@pytest.mark.parametrize(
    ("name", "picture", "clean", "options"),
    [
        ("grey.PNG", GREY, GREY, {}),
        ("palette.gif", PALETTE, PALETTE, {}),
        ("alpha.png", RGB.convert("RGBA"), RGB, {}),
        ("clear.png", Image.new("LA", (9, 6)), Image.new("L", (9, 6), 255), {}),
        ("cmyk.tif", RGB.convert("CMYK"), RGB, {}),
        ("deep.png", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY, {}),
        ("deep.tif", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY, {}),
        ("deep.pgm", Image.fromarray(np.asarray(GREY).astype(np.int32) * 257), GREY, {}),
        ("float255.tif", GREY.convert("F"), GREY, {}),
        ("float.tif", Image.fromarray(np.asarray(GREY).astype(np.float32) / 255), GREY, {}),
        ("photo.webp", RGB, RGB, {"lossless": True}),
        ("turned.png", RGB.rotate(90, expand=True), RGB, {"exif": SIDEWAYS}),
        ("turned.tiff", RGB.rotate(90, expand=True), RGB, {"exif": SIDEWAYS}),
    ],
)
def test_a_picture_reads_like_its_clean_copy(name, picture, clean, options, tmp_path):
    picture.save(tmp_path / name, **options)
    assert (read_picture(tmp_path / name)[:, :, ::-1] == np.asarray(clean.convert("RGB"))).all()
    assert inspect_picture(tmp_path / name)[1] == (9, 6)
    assert (read_picture((tmp_path / name).read_bytes()) == read_picture(tmp_path / name)).all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_picture_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    Image.new("1", (12_000, 11_000)).save(tmp_path / "huge.png")
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    with pytest.raises(DenseCapError, match=r"huge\.png has more than 120 million"):
        read_picture(tmp_path / "huge.png")


def test_unreadable_pictures_are_named(tmp_path):
    whole = write_picture(tmp_path / "whole.jpg").read_bytes()
    for name, data in {
        "cut.jpg": whole[:-300],
        "empty.png": b"",
        "phone.HEIC": b"0000ftypheic",
    }.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(DenseCapError, match=rf"{name}.*(Copy it again|pillow-heif)"):
            read_picture(tmp_path / name)


@pytest.mark.parametrize(
    "values",
    [
        *(np.asarray(GREY).astype(kind) for kind in ("int8", "int16", "int32", "uint32", "int64")),
        np.asarray(RGB).astype("int32"),
        np.asarray(GREY) * np.float32(257),
        np.asarray(GREY) / np.float32(128) - 1,
        np.full((6, 9), np.nan, np.float32),
    ],
    ids=lambda values: values.dtype.name,
)
def test_a_tiff_without_a_known_white_is_refused(values, tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", values)
    for read in (read_picture, inspect_picture):
        with pytest.raises(DenseCapError, match=r"scan\.tif (holds|is a TIFF).*Save it"):
            read(tmp_path / "scan.tif")


def test_a_deep_tiff_may_count_from_white(tmp_path):
    values = 65535 - np.asarray(GREY).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "scan.tif", values, photometric="miniswhite")
    assert (read_picture(tmp_path / "scan.tif")[:, :, 0] == np.asarray(GREY)).all()


def test_the_true_cause_is_named(tmp_path, monkeypatch):
    Image.new("1", (5001, 1)).save(tmp_path / "thin.png")
    (tmp_path / "._1.jpg").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    (tmp_path / "text.heic").write_text("<html>")
    RGB.save(tmp_path / "program.jpg", "EPS")
    for name, cause in {
        "thin.png": "is 5001 x 1 pixels",
        "._1.jpg": "macOS's metadata",
        "text.heic": "unknown format",
        "program.jpg": "unknown format",
    }.items():
        with pytest.raises(DenseCapError, match=cause):
            read_picture(tmp_path / name)

    def denied(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(io, "FileIO", denied)
    with pytest.raises(DenseCapError, match=r"thin\.png: Permission denied\. Check the permis"):
        read_picture(tmp_path / "thin.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM"])
def test_any_damage_gives_a_picture_or_a_message(kind):
    """A file that is cut short is read in full or refused."""
    RGB.save(file := io.BytesIO(), kind, exif=SIDEWAYS)
    whole, random = file.getvalue(), np.random.default_rng(0)

    def read(data):
        try:
            return read_picture(bytes(data))
        except DenseCapError:
            return None

    expected = read_picture(whole)
    for length in range(len(whole)):
        assert (cut := read(whole[:length])) is None or np.array_equal(cut, expected)
    for _ in range(200):
        changed = np.frombuffer(whole, np.uint8).copy()
        changed[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        assert (bgr := read(changed)) is None or (bgr.dtype, bgr.shape[2]) == (np.uint8, 3)
