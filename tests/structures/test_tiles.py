import numpy as np
import pytest

from densecap_d2 import DenseCapError
from densecap_d2.settings.reading import default_config
from densecap_d2.structures.tiles import MAX_TILES, draw_tile, tile_boxes

OPTIONS = default_config().MODEL.DENSECAP.TILES


@pytest.mark.parametrize("size", [(1080, 1920), (1920, 1080), (628, 1200), (1, 1), (4, 5000)])
def test_a_photo_or_a_sliver_is_one_tile(size):
    assert tile_boxes(size, OPTIONS).tolist() == [[0, 0, size[1], size[0]]]


def test_tiles_of_one_size_cover_a_long_picture_and_overlap_by_half():
    random = np.random.default_rng(0)
    for _ in range(300):
        breadth = int(random.integers(16, 3000))
        length = int(breadth * np.exp(random.uniform(np.log(2), np.log(200))))
        boxes = tile_boxes((breadth, length), OPTIONS)
        (span,) = set(boxes[:, 2] - boxes[:, 0])
        assert (boxes[0, 0], boxes[-1, 2]) == (0, length) and 2 <= len(boxes) <= MAX_TILES
        assert (boxes[:, 1] == 0).all() and (boxes[:, 3] == breadth).all()
        assert np.diff(boxes[:, 0]) == pytest.approx(span / 2, abs=2)
        assert span <= OPTIONS.FROM_ASPECT * breadth or length > MAX_TILES * breadth
        assert (tile_boxes((length, breadth), OPTIONS) == boxes[:, [1, 0, 3, 2]]).all()


@pytest.mark.parametrize(("key", "value"), [("OVERLAP", 1.0), ("OVERLAP", 0.0), ("ASPECT", 0.0)])
def test_settings_that_cannot_cut_are_refused(key, value):
    options = OPTIONS.clone()
    options[key] = value
    with pytest.raises(DenseCapError, match=key):
        tile_boxes((100, 900), options)


def test_training_draws_only_tiles_that_show_a_label():
    tiles = tile_boxes((100, 450), OPTIONS)
    boxes = np.array([[10.0, 10, 60, 60], [400, 0, 440, 50]])
    drawn = {(t[0], *shown) for t, shown in (draw_tile(tiles, boxes) for _ in range(50))}
    assert drawn == {(0, True, False), (300, False, True)}
    assert draw_tile(tiles, boxes[:0])[1].shape == (0,)
