import pytest

from densecap_d2.visualization.short_paths import ShortPaths


@pytest.mark.parametrize(
    "shown",
    [
        {"trip/1.jpg": "trip/1.jpg", "": ""},
        {"/home/ann/pics/a/1.jpg": "a/1.jpg", "/home/ann/pics/b/1.jpg": "b/1.jpg"},
        {"/home/ann/1.jpg": "1.jpg", "/mnt/disk/old/1.jpg": "old/1.jpg", "2.jpg": "2.jpg"},
        {"C:\\Users\\ann\\pics\\1.jpg": "pics/1.jpg"},
        {"/data/1.jpg": "data/1.jpg", "/data/a/1.jpg": "data/a/1.jpg"},
    ],
)
def test_names(shown, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert list(map(ShortPaths(shown).name, shown)) == list(shown.values())


def test_messages(tmp_path):
    (folder := tmp_path / "my runs").mkdir()
    message = "{} has 1 / 2 of a/b ({}, '{}'). See /docs or https://a.org/b/c.\nIoU \\ METEOR"
    paths = folder / "p.json", "/mnt/my pics/x/9.jpg", folder / "typo/1.jpg"
    short = ShortPaths(["/mnt/my pics/1.jpg", "/data/1.jpg", "/1.jpg"]).text(message.format(*paths))
    assert short == message.format("p.json", "my pics/x/9.jpg", "typo/1.jpg")
