"""What the shipped models show and find in two photos must not change unnoticed.

After a change that is meant, run this file to write pins.json again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import skimage

from densecap_d2 import DenseCaptioner

PINS = Path(__file__).with_name("pins.json")
PHRASES = {"coffee.png": "a red cup on a saucer", "astronaut.png": "a woman"}
FLOAT32 = {
    "cocg": ["MODEL.VIT.BFLOAT16", False, "MODEL.DENSECAP.DETECTOR.BFLOAT16", False],
    "general": ["MODEL.VIT.BFLOAT16", False],
    "starter": [],
}


def results(model):
    captioner = DenseCaptioner.load(model, "cpu", FLOAT32[model])
    for name, phrase in PHRASES.items():
        photo = Path(skimage.data_dir, name)
        yield captioner.describe(photo)
        yield captioner.find(photo, phrase, top_k=1, score_thresh=-99)


def numbers(result):
    return np.c_[result.boxes / 1000, result.scores, result.caption_scores]


@pytest.mark.parametrize("model", FLOAT32)
def test_boxes_captions_and_scores_are_as_pinned(model):
    for result, pinned in zip(results(model), json.loads(PINS.read_text())[model], strict=True):
        assert result.captions == pinned["captions"]
        assert numbers(result) == pytest.approx(np.array(pinned["numbers"]), abs=0.002, rel=0.005)


if __name__ == "__main__":
    pins = {
        model: [
            {"captions": result.captions, "numbers": numbers(result).round(4).tolist()}
            for result in results(model)
        ]
        for model in FLOAT32
    }
    PINS.write_text(json.dumps(pins).replace('{"captions', '\n{"captions') + "\n")
