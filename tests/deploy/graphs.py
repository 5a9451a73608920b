"""Comparing an exported graph with its model."""

import json

import numpy as np
import onnxruntime
import pytest
import skimage
from helpers import run

from densecap_d2 import DenseCaptioner
from densecap_d2.deploy.export import same_regions

PHOTO = skimage.data.astronaut()
# Wide, tall, thin and tiny.
PICTURES = [PHOTO[:301], PHOTO[:, 100:333], PHOTO[200:204], PHOTO[::30, ::25]]


def one_thread(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def check_export(model, file):
    """Whether each of PyTorch's regions in the pictures is the graph's too."""
    run("export", model, "--output", file)
    whole = ["MODEL.DENSECAP.TILES.FROM_ASPECT", float("inf")]  # The graph cuts no tiles.
    session, captioner = one_thread(file), DenseCaptioner.load(model, "cpu", whole)
    words = json.loads(session.get_modelmeta().custom_metadata_map["words"])
    assert [o.name for o in session.get_outputs()] == [
        "boxes",
        "scores",
        "tokens",
        "caption_scores",
    ]
    same = []
    for rgb in PICTURES:
        expected = captioner.describe(rgb[:, :, ::-1], keep_all=True)
        outputs = _, scores, _, caption_scores = session.run(None, {"image": rgb.copy()})
        same += same_regions(expected, outputs, words)
        assert abs(len(scores) - len(expected)) <= 1 and (np.diff(scores) <= 0).all()
        assert scores[:1] == pytest.approx(expected.scores[:1], abs=0.01)
        assert caption_scores[:1] == pytest.approx(expected.caption_scores[:1], abs=0.01)
    return same
