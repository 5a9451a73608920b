import numpy as np
import pytest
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
