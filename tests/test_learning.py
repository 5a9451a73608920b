"""End to end on generated scenes: these fail if the model stops learning."""

import numpy as np
from helpers import CONTEXT, flat, read_json, run

from densecap_d2 import DenseCaptioner
from densecap_d2.data.objects.objects_file import read_objects
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source


def far_colour_accuracy(model, scenes):
    """How often a small shape's caption has the right colour for the big shape, outside its box."""
    captioner, index = DenseCaptioner.load(model), open_index(find_source(scenes))
    objects, right = read_objects(scenes / "objects.json"), []
    for image, path in index.with_pictures():
        if image.split == "val":
            boxes, phrases = index.regions(image)
            found = captioner.describe(path, boxes=boxes, objects=objects[image.id]).captions
            pairs = zip(found, phrases, strict=True)
            right += [a.split()[-2:-1] == b.split()[-2:-1] for a, b in pairs if "small" in b]
    return np.mean(right)


def test_a_short_run_learns_to_find_and_describe(trained):
    score = read_json(trained / "data_val/score.json")
    assert score["mAP"] > 75 and score["mean_METEOR"] > 0.45


def test_object_context_clearly_beats_no_context(trained, scenes, tmp_path):
    options = {f"{CONTEXT}.SOURCE": "", f"{CONTEXT}.ENTRY": "", "DATASETS.TEST": ()}
    options |= {"SOLVER.MAX_ITER": 600, "OUTPUT_DIR": tmp_path}
    run("train", "--config-file", "cocg_scenes", "--data", scenes, *flat(options))
    with_context, without = (far_colour_accuracy(model, scenes) for model in (trained, tmp_path))
    assert with_context > 0.8 and with_context > without + 0.3
