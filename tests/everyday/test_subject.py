import pytest
import torch

from densecap_d2.everyday.finder.base import Naming
from densecap_d2.everyday.finder.subject import SubjectNamer
from densecap_d2.everyday.lexicon import Lexicon
from densecap_d2.settings.reading import default_config

NAMES = ["person", "woman", "truck", "trucks", "limousine", "wheel"]
# A vehicle, a piece of it, its wheel, another vehicle, and a woman who fills the first one's box.
BOXES = torch.tensor(
    [[0.0, 0, 60, 40], [0, 0, 20, 20], [5, 30, 15, 40], [70, 0, 99, 20], [0, 0, 60, 39]]
)
CALLED = ["truck", "truck", "wheel", "truck", "woman"]


def renamed(subject, chance, trust):
    """Return the boxes' names and scores, if SigLIP gives `subject` this chance everywhere."""
    options = default_config().MODEL.DENSECAP
    stored = {"tokenizer": "unicode", "words": ["a"], "names": NAMES}
    namer = SubjectNamer(options.NAMING, Lexicon(stored, options.DECODER.KINDS))
    chances = torch.full([5, len(NAMES)], (1 - chance) / (len(NAMES) - 1))
    chances[:, NAMES.index(subject)] = chance
    by_detector = torch.tensor([0.0, -2, -5, -2, 3])[:, None].expand_as(chances)
    names, trust = torch.tensor(list(map(NAMES.index, CALLED))), torch.full([5], trust)
    naming = Naming(torch.zeros(5, 1), names, trust, trust.logit())
    found = namer.find(chances[:1].log(), BOXES, naming, chances.log(), by_detector)
    result = namer.rename(found, BOXES, naming)
    return [NAMES[name] for name in result.names], result.logits.sigmoid().tolist()


@pytest.mark.parametrize(("chance", "trust"), [(0.7, 0.9), (0.5, 0.3)])
def test_the_subject_and_its_pieces_take_the_photos_name(chance, trust):
    names, scores = renamed("limousine", chance, trust)
    assert names == ["limousine", "limousine", "wheel", "truck", "woman"]
    assert scores == pytest.approx([max(chance, trust), *[trust] * 4], abs=1e-4)


@pytest.mark.parametrize(
    ("subject", "chance"), [("limousine", 0.5), ("trucks", 0.99), ("person", 0.99)]
)
def test_a_doubtful_name_a_plural_or_a_person_is_no_subject(subject, chance):
    names, scores = renamed(subject, chance, 0.6)
    assert names == CALLED and scores == pytest.approx([0.6] * 5)
