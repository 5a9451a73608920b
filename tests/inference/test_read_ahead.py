import threading

import pytest
from helpers import write_picture

from densecap_d2 import DenseCapError
from densecap_d2.inference import sources


def test_the_next_pictures_are_decoded_before_they_are_asked_for(tmp_path, monkeypatch):
    files = [write_picture(tmp_path / f"{number}.jpg") for number in range(5)]
    decoded, read_file = {file: threading.Event() for file in files}, sources.read_file

    def noting(file, stride):
        yield from read_file(file, stride)
        decoded[file].set()

    monkeypatch.setattr(sources, "read_file", noting)
    reading = sources.read_ahead(files, 1, count=2)
    assert next(reading)[0] == files[0]
    assert decoded[files[2]].wait(60) and not decoded[files[3]].is_set()
    assert [next(pictures).file_name for _, pictures in reading] == list(map(str, files[1:]))


def test_a_bad_picture_fails_in_its_own_turn(tmp_path):
    (empty := tmp_path / "1.jpg").touch()
    files = [write_picture(tmp_path / "0.jpg"), empty, write_picture(tmp_path / "2.jpg")]
    first, bad, last = (pictures for _, pictures in sources.read_ahead(files, 1, count=2))
    assert next(first).file_name == str(files[0])
    with pytest.raises(DenseCapError, match="is empty"):
        next(bad)
    assert next(last).file_name == str(files[2])
