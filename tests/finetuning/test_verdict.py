import numpy as np
from detectron2.structures import BoxMode

from densecap_d2.evaluation.scoring import Predicted
from densecap_d2.finetuning.verdict import Predictions, in_words, judge


def test_words_of_grammar_are_not_listed_as_new(quick_meteor):
    caption, box = "they look as if they were blorps", [10, 10, 40, 40]
    region = {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "caption": caption}
    images = [{"image_id": 1, "width": 100, "height": 80, "annotations": [region]}]
    said = [Predictions(*[Predicted(np.array([box], float), np.ones(1), [caption])] * 3)]
    verdict = judge(images, said, said, {"they", "if", "blorps"})
    assert verdict["new_words"] == {"blorps": {"regions": 1, "said": 1}}
    assert 'has 1 new word. It says "blorps"' in in_words(verdict)
