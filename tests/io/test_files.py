import errno
import os
import resource
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from densecap_d2.errors import DenseCapError
from densecap_d2.io.files import as_text, atomic_write, check_not_inputs, read_text

NOISE = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)


@contextmanager
def little_room():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def hide_the_failure(file):
    with suppress(OSError):
        file.write(NOISE.tobytes())


@pytest.mark.parametrize(
    "save",
    [
        lambda file: file.write(bytes(2000)),
        lambda file: torch.save(torch.from_numpy(NOISE), file),
        lambda file: np.save(file, NOISE),
        lambda file: Image.fromarray(NOISE).save(file, "JPEG"),
        hide_the_failure,
    ],
)
def test_a_write_that_fails_names_its_file_and_leaves_the_old_one(save, tmp_path):
    (path := tmp_path / "out").write_text("earlier")
    with pytest.raises(OSError) as failure, little_room(), atomic_write(path) as file:
        save(file)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(path))
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_the_longest_name_can_be_written(tmp_path):
    with atomic_write(path := tmp_path / ("x" * 255)) as file:
        file.write(b"whole")
    assert path.read_text() == "whole"


def test_outputs_may_not_be_inputs_or_each_other(tmp_path):
    (read := tmp_path / "in").touch()
    (tmp_path / "link").symlink_to(read)
    for output in (tmp_path / "link", tmp_path / "absent/../in"):
        with pytest.raises(DenseCapError, match="is an input"):
            check_not_inputs([None, output], [None, tmp_path / "absent", read])
    with pytest.raises(DenseCapError, match="two outputs"):
        check_not_inputs([tmp_path / "out", tmp_path / "sub/../out"], [])
    check_not_inputs([Path(os.devnull)] * 2, [read])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,caption\n1.jpg," + "铬厨秤介" * 3 + "\n1.jpg,a red kite" * 3, "utf-8"),
        ("犬", "utf-8-sig"),
        ("犬", "utf-16"),
        ("crème brûlée, 5 €", "cp1252"),
        ("", "utf-8"),
    ],
    ids=range(5),
)
def test_text_is_read_as_it_was_saved(text, encoding, tmp_path):
    (tmp_path / "a.txt").write_text(text, encoding)
    assert read_text(tmp_path / "a.txt") == text


def test_what_is_no_text_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a dog", "utf-16-le")
    with pytest.raises(DenseCapError, match=r"a\.txt is not text.*UTF-8"):
        read_text(tmp_path / "a.txt")


def test_only_bytes_that_are_not_utf_8_are_spelt_out():
    assert as_text(os.fsdecode(b"caf\xe9 \xc3\xa9 100%.jpg")) == "caf%E9 é 100%.jpg"
