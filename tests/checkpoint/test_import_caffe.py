import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import read_json, reference, refusal, run

from densecap_d2 import DenseCaptioner
from densecap_d2.checkpoint import import_caffe
from densecap_d2.checkpoint.caffemodel import read_caffemodel
from densecap_d2.io.pictures import read_picture
from densecap_d2.modeling.decoders.lstm.search import greedy_search

INCLUSIVE = np.array([0, 0, 1, 1])  # Caffe's x2 and y2 are the last pixel inside a box.


@pytest.fixture
def golden():
    return reference("golden/caffe")


def command(golden, output, model=None, vocabulary=None):
    model, vocabulary = (
        model or golden / "model.caffemodel",
        vocabulary or golden / "vocabulary.txt",
    )
    return "import-caffe", model, "--vocabulary", vocabulary, "--output", output


def close(found, expected, tolerance=1e-3):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


@torch.no_grad()
def test_every_stage_equals_the_authors_caffe_build(golden, tmp_path):
    run(*command(golden, tmp_path / "model.pth"))
    captioner, expected = (
        DenseCaptioner.load(tmp_path / "model.pth", "cpu"),
        np.load(golden / "expected.npz"),
    )
    model, head, bgr = (
        captioner.model,
        captioner.model.roi_heads,
        read_picture(golden / "image.png"),
    )

    images = model.preprocess_image([{"image": torch.from_numpy(bgr).permute(2, 0, 1)}])
    features = model.backbone(images.tensor)
    close(features["conv5"][0], expected["conv5_3"])

    (proposals,), _ = model.proposal_generator(images, features)
    true_rois = torch.from_numpy(expected["rois"] + INCLUSIVE).float()
    proposals = proposals[torch.cdist(true_rois, proposals.proposal_boxes.tensor, p=1).argmin(1)]
    close(proposals.proposal_boxes.tensor, true_rois, 0.02)
    close(proposals.objectness_logits.sigmoid(), expected["roi_objectness"], 1e-4)

    encoded = head.encode(features, images.image_sizes, [proposals.proposal_boxes], None)
    close(encoded.codes, expected["region_features"])
    close(encoded.scene.codes[0, 0], expected["global_feature"])
    close(head.score(encoded), expected["scores"], 1e-4)

    decoded, spoken = (
        greedy_search(head.decoder, head.with_context(encoded), 15),
        expected["tokens"][:, 0] > 0,
    )
    assert decoded.tokens.tolist() == expected["tokens"].clip(0).tolist()
    close(decoded.log_probs, expected["caption_logprobs"])
    close(decoded.offsets[spoken], expected["box_offsets"][spoken])

    regions = DefaultPredictor(captioner.cfg)(bgr)["instances"]
    close(regions.pred_boxes.tensor, expected["det_boxes"] + INCLUSIVE, 0.02)
    close(regions.scores, expected["det_scores"], 1e-4)

    run(
        "predict",
        golden / "image.png",
        "--model",
        tmp_path / "model.pth",
        "--all",
        "--json",
        tmp_path / "all.json",
    )
    captions = [
        d["caption"].replace("<EOS>", "") for d in read_json(golden / "expected.json")["detections"]
    ]
    assert [row["caption"] for row in read_json(tmp_path / "all.json")] == captions


def test_the_other_released_shapes(golden, tmp_path, monkeypatch):
    def entry(layers, *flags):
        monkeypatch.setattr(import_caffe, "read_caffemodel", lambda _: dict(layers))
        run(*command(golden, tmp_path / "model.pth"), *flags)
        return DenseCaptioner.load(tmp_path / "model.pth").cfg.MODEL.DENSECAP.CONTEXT.ENTRY

    layers = read_caffemodel(golden / "model.caffemodel")
    assert entry(layers, "--fusion", "product") == "late_product"
    weight, bias = layers.pop("predict2")
    assert entry(layers | {"predict2": [weight.repeat(1, 2), bias]}) == "late_concat"
    assert "its fusion is concat" in refusal(
        *command(golden, tmp_path / "x.pth"), "--fusion", "sum"
    )
    del layers["lstm3"]
    assert entry(layers | {"predict": [weight, bias]}) == ""


def test_cut_or_foreign_files_get_a_clear_error(golden, tmp_path):
    whole, output, bad = (
        (golden / "model.caffemodel").read_bytes(),
        tmp_path / "model.pth",
        tmp_path / "bad",
    )
    cuts = [whole[:size] for size in (0, 1, 40, 5000, len(whole) // 2, len(whole) - 5000)]
    for data in [*cuts, (golden / "image.png").read_bytes(), b"<html>Not found</html>"]:
        bad.write_bytes(data)
        assert f"{bad} is cut short, or is not" in refusal(*command(golden, output, model=bad))
    bad.write_text("<unk>\ndog\n")
    assert "lists 2 words" in refusal(*command(golden, output, vocabulary=bad))
    assert not output.exists()


def test_the_older_layout_of_imagenets_vgg_is_read_too(tmp_path):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    shape = bytes([1 << 3, 1, 2 << 3, 1, 3 << 3, 2, 4 << 3, 3])
    blob = field(6, shape + field(5, np.arange(6, dtype="<f4").tobytes()))
    (tmp_path / "old").write_bytes(field(1, b"VGG") + field(2, field(4, b"fc6") + blob))
    assert read_caffemodel(tmp_path / "old")["fc6"][0].tolist() == [[[[0, 1, 2], [3, 4, 5]]]]
