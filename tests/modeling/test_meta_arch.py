import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from detectron2.structures import Instances
from detectron2.utils.events import EventStorage
from detectron2.utils.video_visualizer import VideoVisualizer
from detectron2.utils.visualizer import Visualizer
from helpers import CONTEXT, detector_that_finds, model_input, random_boxes, tiny_config, tiny_model

from densecap_d2 import DenseCapError, add_densecap_config
from densecap_d2.structures import Pixels

PICTURE = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)


def test_the_device_follows_the_machine(monkeypatch):
    for available, device in ((True, "cuda"), (False, "cpu")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda found=available: found)
        add_densecap_config(cfg := get_cfg())
        assert device == cfg.MODEL.DEVICE


def test_the_stock_predictor_needs_only_a_config_and_weights(tmp_path):
    model = tiny_model(words=["größe", "犬", "x"])
    model.set_pixels(Pixels("RGB", [1, 2, 3], [40, 50, 60]))
    DetectionCheckpointer(model, str(tmp_path)).save("stock")
    predictor = DefaultPredictor(tiny_config({"MODEL.WEIGHTS": tmp_path / "stock.pth"}))
    regions = predictor(PICTURE)["instances"]

    predictor.model = model
    assert regions.pred_captions == predictor(PICTURE)["instances"].pred_captions
    assert {"größe", "犬", "x"} & set(" ".join(regions.pred_captions).split())
    assert regions.image_size == (96, 128)
    assert regions.scores.tolist() == sorted(regions.scores.tolist(), reverse=True)


def test_loaded_weights_bring_their_words():
    model = tiny_model(words=["dog", "cat"])
    model.load_state_dict(tiny_model(words=["cow", "hen"]).state_dict())
    assert model.roi_heads.decoder.vocabulary.words == ("cow", "hen")


def test_other_tools_accept_the_output(model_file):
    regions = DefaultPredictor(tiny_config({"MODEL.WEIGHTS": model_file}))(PICTURE)["instances"]
    still = Visualizer(PICTURE).draw_instance_predictions(regions)
    moving = VideoVisualizer(MetadataCatalog.get("vg_v1.2_val")).draw_instance_predictions(
        PICTURE, regions
    )
    assert all((drawing.get_image() != PICTURE).any() for drawing in (still, moving))
    supervision = pytest.importorskip("supervision")
    detections = supervision.Detections.from_detectron2({"instances": regions})
    assert detections.xyxy.tolist() == regions.pred_boxes.tensor.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"MODEL.WEIGHTS": ""}, "MODEL.WEIGHTS is empty"),
        ({"MODEL.DENSECAP.DIM": 8}, "of another shape"),
        ({f"{CONTEXT}.ENTRY": "late_sum"}, "missing"),
        ({f"{CONTEXT}.SOURCE": "ImageContext"}, "left over"),
        ({"MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool"}, "POOLER_TYPE 'ROIAlignV2', not 'ROIPool'"),
    ],
)
def test_missing_or_ill_fitting_weights_raise(model_file, options, message):
    with pytest.raises(DenseCapError, match=message):
        DefaultPredictor(tiny_config({"MODEL.WEIGHTS": model_file} | options))(PICTURE)


def test_given_boxes_are_captioned_in_order_and_unmoved():
    model, x, boxes = tiny_model(), model_input() | {"height": 128, "width": 128}, random_boxes(6)

    def caption(boxes):
        return model.inference([x], [Instances((64, 64), pred_boxes=boxes)])[0]["instances"]

    regions = caption(boxes)
    assert regions.pred_boxes.tensor.equal(2 * boxes.tensor)
    assert regions.pred_captions == [caption(boxes[i]).pred_captions[0] for i in range(6)]
    assert len(caption(boxes[:0])) == 0


def test_the_detector_runs_only_for_inputs_without_objects():
    model, x, seen = tiny_model(), model_input(), []
    expected = model([x])[0]["instances"]
    objects = x["objects"]
    model.detector = detector_that_finds(seen, pred_boxes=objects)
    model([x])
    assert not seen
    found = model([{"image": x["image"]}])[0]["instances"]
    assert (seen[0] == x["image"].permute(1, 2, 0).numpy()).all()
    assert found.caption_scores.equal(expected.caption_scores)
    assert not model([x | {"objects": objects[:0]}])[0]["instances"].caption_scores.equal(
        found.caption_scores
    )


def test_any_config_can_take_proposals_from_its_detector():
    model, x, boxes = (
        tiny_model({"MODEL.ROI_HEADS.NMS_THRESH_TEST": 1.0}),
        model_input(),
        random_boxes(3),
    )
    assert tiny_model({"MODEL.DENSECAP.DETECTOR.PROPOSALS": 2}).detector.proposals == 2
    before = model.propose([x]).proposals[0].proposal_boxes
    model.detector = detector_that_finds(
        [], 2, pred_boxes=boxes, scores=torch.tensor([1, 0.5, 0.2])
    )
    inputs = model.propose([x])
    assert inputs.proposals[0].proposal_boxes.tensor.equal(
        torch.cat([boxes.tensor[:2], before.tensor])
    )
    assert inputs.objects[0].tensor.equal(x["objects"].tensor)
    assert len(model([x])[0]["instances"]) == len(before) + 2
    with EventStorage():
        assert all(loss.isfinite() for loss in model.train()([x]).values())


def test_the_input_format_does_not_change_what_the_backbone_sees(model_file):
    scores = [
        DefaultPredictor(tiny_config({"MODEL.WEIGHTS": model_file, "INPUT.FORMAT": order}))(
            PICTURE
        )["instances"].scores
        for order in ("BGR", "RGB")
    ]
    torch.testing.assert_close(*scores)
