"""What the object LSTM is given, and that it takes notice of it."""

import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes
from helpers import (
    CONTEXT,
    detector_that_finds,
    model_input,
    random_boxes,
    tiny_config,
    tiny_model,
    write_picture,
)

from densecap_d2 import Captions, DenseCapError, DenseCapMapper
from densecap_d2.modeling.roi_heads.context import Scene, build_context
from densecap_d2.structures.named_boxes import with_names

NAMES = {f"{CONTEXT}.CLASS_NAMES": True}


def scores(model, x, objects):
    return model([x | {"objects": objects}])[0]["instances"].caption_scores


def test_a_flip_turns_the_reading_order_and_names_stay_with_their_boxes(tmp_path):
    image = {
        "file_name": write_picture(tmp_path / "1.png"),
        "width": 100,
        "height": 80,
        "objects": np.array([[200, 0, 210, 9], [0, 0, 10, 10], [60, 0, 90, 10]]),
        "object_names": ["outside", "cat", "dog"],
    }
    cfg = tiny_config(NAMES)
    x = DenseCapMapper(cfg, is_train=False, augmentations=[T.RandomFlip(1)])(image)
    read = build_context(cfg).boxes(Boxes(torch.tensor([[0, 0, 100, 80]])), x["objects"])
    assert read.tensor[:, 0].tolist() == [0, 10, 90]
    assert not read.names[0].any()
    assert read.names[1:].equal(with_names(random_boxes(2), ["dog", "cat"]).names)


def test_padding_does_not_reach_the_context():
    context = build_context(tiny_config())
    scene = Scene(torch.randn(2, 6, 16), torch.rand(2, 6, 5), torch.tensor([3, 6]))
    codes, first = torch.randn(4, 16), torch.zeros(4, dtype=torch.long)
    alone = Scene(scene.codes[:1, :3], scene.geometry[:1, :3], scene.counts[:1])
    torch.testing.assert_close(context(codes, first, scene), context(codes, first, alone))


def test_a_new_encoder_remembers_the_first_of_ten_objects():
    context, codes = build_context(tiny_config()), torch.randn(1, 10, 16, requires_grad=True)
    scene = Scene(codes, torch.rand(1, 10, 5), torch.tensor([10]))
    context(torch.randn(32, 16), torch.zeros(32, dtype=torch.long), scene).sum().backward()
    first, *_, last = codes.grad[0].norm(dim=1)
    assert first > last / 10


@pytest.mark.parametrize("source", ["ObjectLSTMContext", "MaxPoolContext"])
@pytest.mark.parametrize("on", [False, True])
def test_class_names_count_only_when_asked_for(source, on):
    model = tiny_model({f"{CONTEXT}.SOURCE": source, f"{CONTEXT}.CLASS_NAMES": on})
    x = model_input()
    cats, dogs = (scores(model, x, with_names(x["objects"], [n] * 2)) for n in ("cat", "dog"))
    assert cats.equal(dogs) != on


def test_named_boxes_serve_as_boxes_and_spacing_does_not_change_a_name():
    named = with_names(random_boxes(2), ["dining table", " dining\xa0table"])
    assert named.clone().names[0].equal(named.names[1])
    assert len(named.cat([random_boxes(1), named])) == 3


def test_class_names_come_from_the_detector_and_objects_without_them_are_refused():
    model, x = tiny_model(NAMES), model_input()
    labels = Captions(["cat", "dog"])
    model.detector = detector_that_finds([], pred_boxes=x["objects"], labels=labels)
    detected = model([{"image": x["image"]}])[0]["instances"].caption_scores
    assert detected.equal(scores(model, x, with_names(x["objects"], labels)))
    assert len(scores(model, x, x["objects"][:0])) > 0
    with pytest.raises(DenseCapError, match='a "label"'):
        scores(model, x, with_names(x["objects"], ["cat", ""]))
