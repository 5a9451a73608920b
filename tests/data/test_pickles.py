import json
import pickle
import pickletools
import random
from contextlib import suppress

import pytest

from densecap_d2 import DenseCapError
from densecap_d2.data.formats.pickles import read_pickle

TOKENS = ["a", "café", "'\"\\\n"]
REFS = [
    {"id": 2**40 + i, "tokens": TOKENS, "box": (1.5, -2, 300, 70_000), "of": {7: (None, True)}}
    for i in range(300)
]
DOUBLINGS = b"".join(b"(h%ch%clq%c" % (i, i, i + 1) for i in range(60))


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "refs.p").write_bytes(data)
        return read_pickle(tmp_path / "refs.p", "Mend it.")

    return load


@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol_gives_what_json_would(protocol, load):
    data = pickle.dumps(REFS, protocol)
    assert load(data) == load(pickletools.optimize(data)) == json.loads(json.dumps(REFS))


def test_python_2s_strings_are_utf_8_and_its_line_ends_may_be_windows(load):
    text = b"(lp1\nS'caf\\xc3\\xa9'\np2\naS\"it's\"\np3\nag2\na."
    assert load(text) == load(text.replace(b"\n", b"\r\n")) == ["café", "it's", "café"]
    assert load(b"\x80\x02]q\x01U\x05caf\xc3\xa9q\x02a.") == ["café"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"\x80\x02]r\x00\x00\x00\x09.", "damaged", id="a huge memo"),
        pytest.param(b"\x80\x05\x96" + (2**40).to_bytes(8, "little"), "expected", id="a huge text"),
        pytest.param(b"})" + b"\x85" * 10_000 + b"Ns.", "a key", id="a deep key"),
        pytest.param(b")" + b"\x85" * 10_000 + b".", "nested", id="a deep list"),
        pytest.param(b"]q\x00h\x00a.", "nested", id="a list within itself"),
        pytest.param(b"]q\x00" + DOUBLINGS + b".", "repeats", id="a list of 2**60 lists"),
        pytest.param(pickle.dumps(["x" * 10_000] * 10_000), "repeats", id="one long text"),
        pytest.param(pickle.dumps(REFS)[:-1], "cut short", id="cut short"),
        pytest.param(b"<html>", "another kind of file", id="a web page"),
    ],
)
def test_a_bad_pickle_is_refused_with_its_cause(data, cause, load):
    with pytest.raises(DenseCapError, match=rf"refs\.p is not a pickle.*{cause}.*Mend it"):
        load(data)


def test_memory_is_bounded(load, monkeypatch):
    monkeypatch.setattr("densecap_d2.data.formats.pickles.MAX_MEMORY", 2**16)
    with pytest.raises(DenseCapError, match="more than the limit"):
        load(b"]" * 1000 + b".")


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_any_damage_gives_a_value_or_our_message(protocol, load):
    chance, refused = random.Random(protocol), 300
    for _ in range(refused):
        data = bytearray(pickle.dumps(REFS[:2], protocol))
        for _ in range(2):
            data[chance.randrange(len(data))] = chance.randrange(256)
        with suppress(DenseCapError):
            load(bytes(data))
            refused -= 1
    assert refused > 100
