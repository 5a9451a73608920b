import pickle

import numpy as np
import pytest
import torch
from detectron2.structures import Instances
from helpers import random_boxes

from densecap_d2 import Captions


@pytest.mark.parametrize("count", [0, 1, 5])
def test_instances_can_be_filtered_sliced_joined_moved_and_pickled(count):
    texts = [f"caption {i}" for i in range(count)]
    regions = Instances(
        (64, 64),
        pred_boxes=random_boxes(count),
        scores=torch.arange(count),
        pred_captions=Captions(texts),
    )
    assert regions[regions.scores % 2 == 0].pred_captions == texts[::2]
    assert regions[regions.scores < 0].pred_captions == []
    assert regions[regions.scores.flip(0)].pred_captions == texts[::-1]
    assert regions[np.ones(count, bool)].pred_captions == texts
    assert regions[list(range(count))].pred_captions == texts
    assert regions[1:].pred_captions == texts[1:]
    assert Instances.cat([regions, regions]).pred_captions == texts * 2
    assert pickle.loads(pickle.dumps(regions.to("cpu"))).pred_captions == texts
    if count:
        assert regions[-1].pred_captions == texts[-1:]
        assert regions.pred_captions[0] == regions.pred_captions[torch.tensor(0)] == "caption 0"
