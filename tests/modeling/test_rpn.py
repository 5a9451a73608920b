import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import tiny_model

CAFFE = {"MODEL.PROPOSAL_GENERATOR.NAME": "CaffeRPN", "MODEL.RPN.BOUNDARY_THRESH": 0}
CROSSING, TO_THE_EDGE, SMALL = [-1, 0, 64, 64], [32, 16, 64, 64], [20, 20, 30, 30]


def labels(regions, anchors, options=CAFFE):
    rpn = tiny_model(options).proposal_generator
    truth = Instances((64, 64), gt_boxes=Boxes(torch.tensor(regions)))
    return rpn.label_and_sample_anchors([Boxes(torch.tensor(anchors))], [truth])[0][0].tolist()


@pytest.mark.parametrize(
    ("regions", "anchors", "expected"),
    [
        ([[0, 0, 64, 64]], [CROSSING, TO_THE_EDGE, SMALL], [-1, 1, 0]),
        ([[0, 0, 4, 4]], [CROSSING, TO_THE_EDGE, SMALL], [-1, 0, 0]),
        ([[0, 0, 64, 64]], [CROSSING], [-1]),
        ([], [CROSSING, SMALL], [-1, 0]),
    ],
)
def test_a_region_gets_the_best_of_the_anchors_inside_that_touch_it(regions, anchors, expected):
    assert labels(regions, anchors) == expected


def test_without_a_boundary_threshold_no_anchor_is_ignored():
    options = CAFFE | {"MODEL.RPN.BOUNDARY_THRESH": -1}
    assert labels([[0, 0, 64, 64]], [CROSSING, SMALL], options) == [1, 0]
