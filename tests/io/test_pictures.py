import errno
import io
import re
import struct

import numpy as np
import pytest
import tifffile
from helpers import ROOT, write_picture
from PIL import Image, ImageCms, ImageFile, ImageOps, PngImagePlugin

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.inference.sources import read_still
from densecap_d2.io.pictures import inspect_picture, read_picture, read_reduced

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


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_odd_tag_does_not_keep_a_picture_from_being_turned(orientation, tmp_path):
    # The resolution, which should be a fraction, is text.
    tags = struct.pack("<HHII", 274, 3, 1, orientation) + struct.pack("<HHI4s", 282, 2, 4, b"72x")
    RGB.save(
        tmp_path / "odd.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4), dpi=(9, 9)
    )
    clean = Image.Exif()
    clean[274] = orientation
    RGB.save(tmp_path / "clean.jpg", exif=clean)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "clean.jpg")))
    assert np.array_equal(read_picture(tmp_path / "odd.jpg")[:, :, ::-1], expected)


def test_junk_or_huge_metadata_refuses_no_picture(tmp_path):
    (xmp := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", " " * 2**21, zip=True)
    for name, options in {
        "junk.png": {"exif": b"junk junk junk"},
        "junk.webp": {"exif": b"junk junk junk", "lossless": True},
        "xmp.png": {"pnginfo": xmp},
        "profile.png": {"icc_profile": b"junk"},
    }.items():
        RGB.save(tmp_path / name, **options)
        assert (read_picture(tmp_path / name)[:, :, ::-1] == np.asarray(RGB)).all()
        assert inspect_picture(tmp_path / name)[1] == (9, 6)


def display_p3():
    """sRGB's profile with the primaries of Display P3, whose curves are the same."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = (0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
    for tag, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True):
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(value * 2**16) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.heic", "a.avif"])
def test_a_phones_colours_become_srgb(name, tmp_path):
    Image.new("RGB", (64, 64), (200, 80, 60)).save(tmp_path / name, icc_profile=display_p3())
    assert read_picture(tmp_path / name)[9, 9, ::-1].tolist() == pytest.approx([216, 69, 51], abs=3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_200_megapixel_jpeg_is_decoded_at_a_reduced_size(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "phone.jpg", exif=SIDEWAYS)
    bgr, size, _ = read_reduced(tmp_path / "phone.jpg", 4_000_000)
    assert (bgr.shape, size) == ((2040, 1530, 3), (12240, 16320)) and (bgr == 90).all()


def test_a_reduced_picture_gets_boxes_in_its_own_pixels(model_file, tmp_path, monkeypatch):
    monkeypatch.setattr("densecap_d2.io.pixels._STRIP_PIXELS", 9000)
    file, captioner = write_picture(tmp_path / "a.png", (600, 480)), DenseCaptioner.load(model_file)
    reduced, small = read_still(file, None, 200 * 160), Image.open(file).reduce(3)
    assert (reduced.bgr[:, :, ::-1] == np.asarray(small)).all()
    for ask in (lambda p: captioner.describe(p, top_k=2), lambda p: captioner.find(p, "a dog")):
        assert ask(reduced).boxes == pytest.approx(3 * ask(small).boxes, abs=0.1)
    drawn = captioner.describe(reduced, boxes=[[30, 30, 300, 300]]).draw()
    assert drawn == captioner.describe(small, boxes=[[10, 10, 100, 100]]).draw()


def test_the_onnx_example_reads_deep_and_transparent_pictures(tmp_path, monkeypatch):
    (lines,) = re.findall(
        r"^photo = .*?^image = .*?$", (ROOT / "docs/deploy.md").read_text(), re.M | re.S
    )
    monkeypatch.chdir(tmp_path)
    clear = Image.merge("RGBA", [*RGB.split(), GREY])
    for picture in (Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), clear):
        picture.save("photo.jpg", "PNG")
        exec(lines, names := {"Image": Image, "ImageOps": ImageOps, "np": np})
        assert (names["image"] == read_picture("photo.jpg")[:, :, ::-1]).all()


def test_unreadable_pictures_are_named(tmp_path):
    whole = write_picture(tmp_path / "whole.jpg").read_bytes()
    for name, data in {
        "cut.jpg": whole[:-300],
        "empty.png": b"",
        "phone.HEIC": b"0000ftypheic",
    }.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(DenseCapError, match=rf"{name}.*Copy it again"):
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
