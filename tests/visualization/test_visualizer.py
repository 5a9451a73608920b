from itertools import combinations

import numpy as np
import pytest
from detectron2.structures import Boxes, Instances
from detectron2.utils.visualizer import Visualizer
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from densecap_d2 import Captions, DenseCapError, DenseCapVisualizer
from densecap_d2.visualization import fonts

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


def test_the_stock_visualizer_takes_captions_as_labels():
    boxes = Boxes(np.array([[5, 5, 70, 70], [0, 80, 90, 160]]))
    visualizer = Visualizer(np.zeros((200, 90, 3), np.uint8))
    drawn = visualizer.overlay_instances(boxes=boxes, labels=Captions(CAPTIONS[:2]))
    labels = {text.get_text(): text.get_position()[0] for text in drawn.ax.texts}
    assert labels == {CAPTIONS[0]: 5, CAPTIONS[1]: 0}


def write_font(path, letter):
    """Its one letter is a solid square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in ((0, 900), (900, 900), (900, 0)):
        pen.lineTo(point)
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "square"])
    font.setupCharacterMap({ord(letter): "square"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "square"], (1000, 0)))
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


def black_pixels(caption):
    drawing = DenseCapVisualizer(np.full((200, 960, 3), 255)).draw_regions(
        [9, 50, 90, 90], [caption]
    )
    return (drawing.get_image().max(axis=2) == 0).sum()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_font_that_has_the_letters_is_used_or_its_lack_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(fonts, "_installed", lambda: [write_font(tmp_path / "Hindi.ttf", "क")])
    fonts._warn_once.cache_clear()
    assert black_pixels("a क") > 250 and black_pixels("a\x1b\udce9") < 250 and not caplog.text

    assert black_pixels("க") == black_pixels("க") < 250
    assert len(caplog.records) == 1 and "TAMIL" in caplog.text and "DENSECAP_FONT" in caplog.text
    monkeypatch.setenv("DENSECAP_FONT", write_font(tmp_path / "Tamil.ttf", "க"))
    assert black_pixels("க") > 250

    monkeypatch.setenv("DENSECAP_FONT", "absent.ttf")
    with pytest.raises(DenseCapError, match=r"DENSECAP_FONT is absent\.ttf"):
        black_pixels("a")
