from collections import Counter

import numpy as np
import pytest

from densecap_d2.checkpoint.model_file import pack_json, unpack_json
from densecap_d2.structures import TOKENIZERS, RegionFilter, Regions, Vocabulary


@pytest.mark.parametrize(
    ("phrase", "papers", "any_script"),
    [
        (" A man's T-shirt. ", "a mans tshirt", "a mans tshirt"),
        ("Café «noir»", "caf noir", "café noir"),
        ("cafe\u0301", "cafe", "café"),
        ("लाल किताब।", "", "लाल किताब"),
        ("Красная МАШИНА!", "", "красная машина"),
        ("<unk> ...", "unk", "unk"),
    ],
)
def test_tokenizers(phrase, papers, any_script):
    assert TOKENIZERS["ascii"](phrase) == papers.split()
    assert TOKENIZERS["unicode"](phrase) == any_script.split()


def test_vocabulary_keeps_the_commonest_words_and_its_rule():
    counts = Counter({"dog": 3, "caf": 3, "a": 9, "rare": 1, "cat": 2})
    vocabulary = Vocabulary.from_counts(counts, size=4, min_count=1, tokenizer="ascii")
    assert vocabulary.words == ("a", "caf", "dog")
    assert (
        Vocabulary.from_counts(counts, size=99, min_count=2, tokenizer="ascii").words[-1] == "cat"
    )
    restored = Vocabulary(**unpack_json(pack_json(vocabulary.to_dict())))
    assert restored.encode("A café cat") == [2, 3, 1]
    assert restored.decode([2, 1, 0, 4]) == "a <unk>"


def test_region_filters():
    rows = {
        "inside": [1, 1, 9, 9],
        "reaches the edge": [1, 1, 10, 9],
        "crosses": [-5, 1, 9, 9],
        "outside": [11, 1, 15, 9],
        "flat": [1, 1, 9, 1],
        "word " * 11: [1, 1, 9, 9],
        "?!": [1, 1, 9, 9],
        " ": [1, 1, 9, 9],
    }
    regions = Regions(np.array(list(rows.values()), float), list(rows))
    assert RegionFilter("ascii", 10, "drop")(regions, 10, 10).phrases == ["inside", "?!"]
    clipped = RegionFilter()(regions, 10, 10)
    assert clipped.phrases == ["inside", "reaches the edge", "crosses"]
    assert clipped.boxes[2].tolist() == [0, 1, 9, 9]
