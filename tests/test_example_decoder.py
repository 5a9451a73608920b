"""A decoder in one file outside the package does all that the built-in one does."""

import subprocess
import sys

import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import (
    CONTEXT,
    ROOT,
    TINY,
    flat,
    model_input,
    random_boxes,
    read_json,
    refusal,
    run,
    tiny_config,
)

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.checkpoint import save_model
from densecap_d2.checkpoint.warm_start import initialise
from densecap_d2.io.pictures import read_picture
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.decoders.base import decoder_class
from densecap_d2.plugins import import_plugins
from densecap_d2.structures import Corpus

EXAMPLE = ROOT / "examples/subword_decoder.py"
SUBWORDS = {"MODEL.DENSECAP.DECODER.NAME": "SubwordDecoder"}


@pytest.fixture(scope="module")
def output(few_scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    options = TINY | {"SOLVER.MAX_ITER": 120, "DATASETS.TEST": (), "OUTPUT_DIR": folder}
    options |= {"MODEL.DENSECAP.DIM": 32, "MODEL.DENSECAP.MAX_TOKENS": 12}
    config = "--config-file", EXAMPLE.with_suffix(".yaml")
    command = ROOT / "tools/train_net.py", "--import", EXAMPLE, *config, "--data", few_scenes
    subprocess.run([sys.executable, *command, *flat(options)], check=True, capture_output=True)
    return folder


def test_it_trains_exports_predicts_and_searches(output, few_scenes, tmp_path):
    photo, model, plugin = few_scenes / "images/1.png", tmp_path / "m.pth", ("--import", EXAMPLE)
    run("export", output, "--output", model, *plugin)
    run("predict", photo, "--model", model, "--top-k", 3, "--json", tmp_path / "p.json", *plugin)
    captions = [row["caption"] for row in read_json(tmp_path / "p.json")]
    assert len(captions) == 3 and all(c.startswith(("a big", "a small")) for c in captions)
    run("search", "a größer zebra", photo, "--model", model, "--json", tmp_path / "s.json", *plugin)
    assert read_json(tmp_path / "s.json")[0]["caption"] == "a größer zebra"

    captioner = DenseCaptioner.load(model)
    found = DefaultPredictor(captioner.cfg)(read_picture(photo))["instances"]
    assert found.pred_captions[:3] == captions
    assert captioner.explain(photo, [5, 5, 40, 40]).words[0] == "a"
    captioner.cfg.MODEL.DENSECAP.DECODER.OPTIONS.LAYERS = 3
    with pytest.raises(DenseCapError, match="LAYERS"):
        DenseCaptioner(captioner.cfg)


@pytest.mark.parametrize("source", ["", "ObjectLSTMContext"])
@torch.no_grad()
def test_it_gets_each_regions_grid_and_its_images_objects_with_any_context(source):
    import_plugins([str(EXAMPLE)])
    context = {f"{CONTEXT}.SOURCE": source, f"{CONTEXT}.ENTRY": source and "guidance"}
    model = DenseCapRCNN(
        cfg := tiny_config(SUBWORDS | context | {f"{CONTEXT}.NUM_OBJECTS": 5})
    ).eval()
    assert DenseCapRCNN.reads_objects(cfg)
    inputs = model.propose([model_input(objects=count) for count in (0, 2)], with_proposals=False)
    boxes = [random_boxes(1), inputs.objects[1]]
    regions = model.with_context(model.encode(inputs, [(64, 64)] * 2, boxes))
    assert regions.grid.equal(model.encoder.pool(inputs.features, boxes))
    assert regions.object_mask.tolist() == [[1, 0, 0, 0, 0], *[[1, 1, 1, 0, 0]] * 2]
    torch.testing.assert_close(regions.objects[1, 1:3], regions.code[1:])
    torch.testing.assert_close(64 * regions.object_geometry[2, 1:3, :4], boxes[1].tensor)


def test_without_its_module_the_message_names_the_flag(output, few_scenes):
    command = "predict", few_scenes / "images/1.png", "--model", output
    result = subprocess.run([sys.executable, "-m", "densecap_d2", *command], capture_output=True)
    assert result.returncode == 1 and b"'ConvEncoder'" in result.stderr
    assert b"--import" in result.stderr and b"Traceback" not in result.stderr
    assert "--import absent.py failed" in refusal(*command, "--import", "absent.py")


def test_it_keeps_its_own_first_weights_and_takes_none_of_an_lstms(model_file, storage):
    import_plugins([str(EXAMPLE)])
    options = SUBWORDS | {"MODEL.DENSECAP.INIT_STD": 0.01, "MODEL.WEIGHTS": model_file}
    model = DenseCapRCNN(cfg := tiny_config(options))
    with pytest.raises(DenseCapError, match="'LSTMDecoder', not 'SubwordDecoder'"):
        model.eval()([model_input()])
    new = initialise(cfg, model)
    assert model.roi_heads.decoder.embedding.weight.std() > 0.9
    assert {key.split(".")[1] for key in new} == {"decoder"}
    assert torch.stack(list(model.train()([model_input(0)]).values())).isfinite().all()


@pytest.mark.parametrize(("phrase", "taken"), [("dog", True), ("cat", False)])
def test_a_warm_start_takes_its_weights_only_with_the_same_vocabulary(phrase, taken, tmp_path):
    import_plugins([str(EXAMPLE)])
    cfg = tiny_config(SUBWORDS | {"MODEL.WEIGHTS": tmp_path / "old.pth"})

    def model_of(text):
        vocabulary = decoder_class(cfg).learn_vocabulary(cfg, Corpus(lambda: [text]))
        return DenseCapRCNN(cfg, vocabulary=vocabulary)

    old, new = model_of("dog"), model_of(phrase)
    save_model(tmp_path / "old.pth", old.state_dict(), cfg)
    initialise(cfg, new)
    before, after = (model.roi_heads.decoder.embedding.weight for model in (old, new))
    assert before.shape == after.shape and before.equal(after) == taken
