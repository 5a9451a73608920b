"""Long pictures, on small networks with random weights."""

import numpy as np
import pytest
import torch
from deploy.graphs import PHOTO
from detectron2.engine import DefaultPredictor
from everyday.test_grounded import networks, small_config, small_model  # noqa: F401
from PIL import Image

from densecap_d2 import DenseCapMapper, DenseCaptioner
from densecap_d2.checkpoint.model_file import save_model
from densecap_d2.inference.search import join
from densecap_d2.inference.sources import Picture

# Five tiles of 300 x 200 pixels, which start 150 apart.
STRIP = np.concatenate([PHOTO[:200, :450], PHOTO[300:500, 50:500]], axis=1)
TALL = np.ascontiguousarray(STRIP.transpose(1, 0, 2))


@pytest.fixture(scope="module")
def captioner(networks, tmp_path_factory):  # noqa: F811
    file = tmp_path_factory.mktemp("tiles") / "m.pth"
    shown = {"TEST.SHOWN.REGIONS": 2, "TEST.SHOWN.SCORE_THRESH": 0.0}
    save_model(file, small_model(networks).state_dict(), small_config(networks, shown))
    return DenseCaptioner.load(file)


def test_more_tiles_show_more_regions_unless_a_number_is_asked_for(captioner):
    assert len(captioner.describe(STRIP[:, :300])) == 2
    assert len(captioner.describe(STRIP)) == len(captioner.describe(TALL)) == 6
    assert len(captioner.describe(STRIP, top_k=3)) == 3


@pytest.mark.parametrize("tall", [False, True])
def test_a_given_box_is_captioned_and_explained_as_in_its_tile_alone(captioner, tall):
    order = [1, 0, 3, 2] if tall else [0, 1, 2, 3]
    boxes = np.array([[800, 20, 880, 90], [10, 50, 120, 190], [0, 0, 900, 200], [9, 9, 9.1, 9.1]])
    picture, tile = (TALL, TALL[600:]) if tall else (STRIP, STRIP[:, 600:])
    whole = captioner.describe(picture, boxes=boxes[:, order])
    in_tile = (boxes[:1] - [600, 0, 600, 0])[:, order]
    alone = captioner.describe(tile, boxes=in_tile)
    assert (whole.boxes == boxes[:, order]).all() and np.isfinite(whole.scores).all()
    assert whole.captions[0] == alone.captions[0]
    assert whole.scores[0] == pytest.approx(alone.scores[0], abs=1e-3)

    explained, expected = (
        captioner.explain(picture, boxes[0, order]),
        captioner.explain(tile, in_tile),
    )
    shift = np.array([600, 0, 600, 0])[order]
    assert explained.objects == pytest.approx(expected.objects + shift, abs=0.5)
    assert explained.gates == pytest.approx(expected.gates, abs=1e-3)
    assert len(captioner.describe(picture, boxes=[])) == 0


def test_each_tile_gets_the_given_objects_that_lie_in_it(captioner):
    objects = [[10, 10, 50, 50], [820, 10, 860, 50], [700, 100, 800, 150]]
    explanation = captioner.explain(STRIP, [10, 50, 120, 190], objects=objects)
    assert explanation.objects == pytest.approx(np.array([[0, 0, 300, 200], objects[0]]), abs=0.01)
    assert len(explanation.gates) == 2


def test_a_search_takes_each_tile_as_a_picture_and_returns_one(captioner, tmp_path):
    library = captioner.library
    photo, strip = (library.candidates_of(Picture(p)) for p in (STRIP[:, :300], STRIP))
    starts = strip["tile_starts"]
    tiles = np.array([[x, 0, x + 300, 200] for x in range(0, 601, 150)])
    assert strip["boxes"][starts] == pytest.approx(tiles, abs=0.01)
    assert strip["embedding"][0] == pytest.approx(photo["embedding"][0], abs=1e-3)
    assert len(strip["scores"]) > 2 * len(photo["scores"])
    assert join(captioner.model, [strip, photo]).pictures.unique().tolist() == list(range(6))

    Image.fromarray(STRIP[:, :, ::-1]).save(file := tmp_path / "strip.png")
    found = captioner.find(file, "a man", top_k=99, score_thresh=-99)
    assert found.boxes[:, 0].min() < 150 and found.boxes[:, 2].max() > 750
    for _ in range(2):  # The second search reads what the first stored.
        hits = captioner.search(file, "a man", top_k=99, score_thresh=-99)
        assert [hit.scores[0] for hit in hits] == pytest.approx(found.scores)


def test_a_batch_gives_what_each_picture_gives_alone(captioner):
    pictures = [STRIP, STRIP[:, :390], STRIP[:, :391], STRIP[::-1]]
    for together, picture in zip(captioner.describe_all(pictures), pictures, strict=True):
        alone = captioner.describe(picture)
        assert together.captions == alone.captions and (together.boxes == alone.boxes).all()


def test_boxes_are_in_the_files_own_pixels_if_it_was_decoded_smaller(captioner):
    reduced = captioner.describe(Picture(STRIP, full_size=(1800, 400)))
    assert reduced.boxes == pytest.approx(2 * captioner.describe(STRIP).boxes, abs=0.01)


def test_the_stock_predictor_gets_tiles_too(captioner):
    predictor, sizes = DefaultPredictor(captioner.cfg), []
    predictor.model.backbone.register_forward_hook(lambda _, x, __: sizes.append(len(x[0])))
    regions = predictor(STRIP)["instances"]
    assert sizes == [5] and regions.image_size == (200, 900)
    assert len(predictor.model.shown(regions)) == 6


def test_beyond_the_limit_tiles_get_longer_with_a_warning(captioner, caplog, monkeypatch):
    for module in ("structures", "everyday.finder"):
        monkeypatch.setattr(f"densecap_d2.{module}.tiles.MAX_TILES", 3)
    captioner.describe(Picture(STRIP[:, :760], "fits.jpg"))
    assert not caplog.text
    assert len(captioner.describe(Picture(STRIP[:100], "long.jpg")))
    assert "long.jpg is 9 times as long" in caplog.text and "3 tiles" in caplog.text


def test_training_sees_one_tile_and_evaluation_the_original(captioner, tmp_path):
    Image.fromarray(STRIP).save(tmp_path / "strip.png")
    label = {"bbox": [800, 20, 880, 90], "bbox_mode": 0, "caption": "a man"}
    image = {"file_name": str(tmp_path / "strip.png"), "width": 900, "height": 200}
    image |= {"image_id": 1, "annotations": [label]}
    x = DenseCapMapper(captioner.cfg, is_train=True, augmentations=[])(image)
    assert x["image"].equal(torch.from_numpy(STRIP[:, 600:]).permute(2, 0, 1))
    assert x["instances"].gt_boxes.tensor.tolist() == [[200, 20, 280, 90]]

    x = DenseCapMapper(captioner.cfg, is_train=False)(image)
    evaluated = captioner.model([x])[0]["instances"].pred_boxes.tensor.numpy()
    expected = captioner.describe(image["file_name"], keep_all=True)
    assert evaluated == pytest.approx(expected.boxes, abs=0.01)
