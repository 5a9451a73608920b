from itertools import combinations

import numpy as np
import pytest
from detectron2.structures import Boxes, Instances

from densecap_d2 import Captions, DenseCapVisualizer

CAPTIONS = [
    "a dog",
    "a man in a very long blue coat walking his dog along the beach",
    r"costs $5 or $\frac{ 10",
    "x" * 90,
    "café 犬",
]


def label_boxes(size, boxes, scale=1.0):
    captions = Captions(CAPTIONS[i % len(CAPTIONS)] for i in range(len(boxes)))
    regions = Instances(size, pred_boxes=Boxes(np.reshape(boxes, (-1, 4))), pred_captions=captions)
    drawing = DenseCapVisualizer(np.zeros((*size, 3)), scale=scale).draw_instance_predictions(
        regions
    )
    height, width, _ = drawing.get_image().shape
    labels = [text.get_window_extent() for text in drawing.ax.texts]
    assert all(0 <= b.x0 < b.x1 <= width and 0 <= b.y0 < b.y1 <= height for b in labels)
    assert not any(a.overlaps(b) for a, b in combinations(labels, 2))
    return labels


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("scale", [1, 1.7])
@pytest.mark.parametrize("box", [[0, 0, 400, 300], [390, 290, 420, 320], [100, 100, 110, 110]])
def test_labels_of_one_spot_are_all_inside_and_apart(box, scale):
    assert len(label_boxes((300, 400), [box] * 12, scale)) == 12


@pytest.mark.filterwarnings("ignore:Glyph")
def test_labels_without_room_are_left_out():
    assert 0 < len(label_boxes((60, 90), [[5, 5, 50, 50]] * 30)) < 30
    assert label_boxes((60, 90), []) == label_boxes((1, 1), [[0, 0, 1, 1]]) == []
