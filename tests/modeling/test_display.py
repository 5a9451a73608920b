from dataclasses import replace

import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import tiny_model

from densecap_d2 import Captions
from densecap_d2.modeling.display import Repeats, select_regions
from densecap_d2.settings.reading import default_config

REGIONS = [
    ("a dog", [0, 0, 40, 40], 0.9),
    ("a dog", [60, 60, 70, 70], 0.9),  # The same words.
    ("a cat", [0, 0, 40, 30], 0.9),  # The same place.
    ("a red dog", [0, 0, 15, 15], 0.9),  # A part of the same thing.
    ("a red cat", [0, 0, 15, 15], 0.2),
    ("a blue dog", [80, 0, 90, 10], 0.9),
    ("the dog", [80, 20, 90, 30], 0.9),
    ("the left dog", [80, 40, 90, 50], 0.9),  # A fourth of its kind.
]


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({}, range(8)),
        ({"caption_thresh": 0.5}, [0, 1, 2, 3, 5, 6, 7]),
        ({"distinct": Repeats.from_config(default_config())}, [0, 4, 5, 6]),
        ({"distinct": Repeats(0.4, 0.6, 1.0, 12, False)}, [0, 1, 4, 5, 6, 7]),
        ({"distinct": Repeats(0.4, 0.6, 0.6, 12, False)}, [0, 1, 3, 5, 6, 7]),
        ({"distinct": Repeats(0.4, 0.6, 0.6, 12, False, 0.5, 0.1)}, [0, 1, 4, 5, 6, 7]),
        ({"distinct": Repeats(0.4, 0.6, 0.6, 12, False, 0.5, 0.2)}, [0, 1, 3, 5, 6, 7]),
        ({"distinct": Repeats(0.4, 0.6, 1.0, 12, False, one_of_a_kind=["dog"])}, [0, 4]),
    ],
)
def test_doubtful_and_repetitive_regions_are_left_out(options, rows):
    head = tiny_model().roi_heads
    head.decoder.subject_of = lambda caption: caption.split()[-1]
    captions, boxes, confidences = zip(*REGIONS, strict=True)
    regions = Instances(
        (100, 100),
        pred_captions=Captions(captions),
        pred_boxes=Boxes(torch.tensor(boxes)),
        caption_scores=torch.tensor(confidences),
        scores=10.0 - torch.arange(8),
    )
    shown = select_regions(regions, replace(head.options, **options), head.decoder)
    assert (10 - shown.scores).tolist() == list(rows)
