"""Detectron2's tutorial and demo, as its users copy them, with only the config changed."""

import cv2
import pytest
import skimage
import torch
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from detectron2.utils.video_visualizer import VideoVisualizer
from detectron2.utils.visualizer import ColorMode, Visualizer

from densecap_d2 import (
    DenseCaptioner,
    DenseCapVideoVisualizer,
    DenseCapVisualizer,
    add_densecap_config,
    model_zoo,
)
from densecap_d2.checkpoint import ModelFile, local_path
from densecap_d2.checkpoint.locations import SHIPPED

PHOTO = f"{skimage.data_dir}/coffee.png"


def labels(drawing):
    return [" ".join(text.get_text().split()) for text in drawing.ax.texts]


@pytest.fixture(scope="module")
def predictor():
    cfg = get_cfg()
    add_densecap_config(cfg)
    cfg.merge_from_file(model_zoo.get_config_file("general"))
    cfg.merge_from_list(["MODEL.WEIGHTS", model_zoo.get_checkpoint_url("general")])
    # The demo's --confidence-threshold.
    cfg.MODEL.RETINANET.SCORE_THRESH_TEST = 0.2
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.2
    cfg.MODEL.PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH = 0.2
    cfg.freeze()
    return DefaultPredictor(cfg)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_has_a_training_set_to_ask_for_metadata(name):
    assert MetadataCatalog.get(model_zoo.get_config(name).DATASETS.TRAIN[0]).thing_classes
    assert ModelFile.read(local_path(name)).config().DATASETS.TRAIN[0]


def test_the_tutorial(predictor):
    cfg, im = predictor.cfg, cv2.imread(PHOTO)
    outputs = predictor(im)
    drawn = {}
    for kind in (Visualizer, DenseCapVisualizer):
        v = kind(im[:, :, ::-1], MetadataCatalog.get(cfg.DATASETS.TRAIN[0]), scale=1.2)
        out = v.draw_instance_predictions(outputs["instances"].to("cpu"))
        assert out.get_image().shape == (480, 720, 3)
        drawn[kind] = labels(out)
    assert {label.split()[0] for label in drawn[Visualizer]} == {"region"}
    assert drawn[DenseCapVisualizer][:3] == list(outputs["instances"].pred_captions[:3])


@pytest.mark.parametrize("mode", [ColorMode.IMAGE, ColorMode.IMAGE_BW])
def test_the_demo(predictor, mode):
    cfg, image = predictor.cfg, read_image(PHOTO, format="BGR")
    metadata = MetadataCatalog.get(cfg.DATASETS.TEST[0] if len(cfg.DATASETS.TEST) else "__unused")
    instances = predictor(image)["instances"].to(torch.device("cpu"))[:3]
    image = image[:, :, ::-1]
    on_image = DenseCapVisualizer(image, metadata, instance_mode=mode)
    on_video = DenseCapVideoVisualizer(metadata, mode)
    for drawing in (
        on_image.draw_instance_predictions(predictions=instances),
        on_video.draw_instance_predictions(image, instances),
    ):
        assert labels(drawing) == list(instances.pred_captions)
        pixels = drawing.get_image()
        is_grey = (pixels[..., 0] == pixels[..., 2]).mean() > 0.5
        assert is_grey == (mode == ColorMode.IMAGE_BW)
    assert len(labels(VideoVisualizer(metadata).draw_instance_predictions(image, instances))) == 3


def test_shown_picks_what_predict_shows(predictor):
    regions = predictor(cv2.imread(PHOTO))["instances"]
    shown, expected = predictor.model.shown(regions), DenseCaptioner.load("general").describe(PHOTO)
    assert shown.pred_captions == expected.captions and 0 < len(shown) < len(regions)
    assert shown.pred_boxes.tensor.cpu().numpy() == pytest.approx(expected.boxes, abs=0.1)
