"""Three training steps, against the samples, losses, gradients and updates of the Caffe build."""

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, BoxMode, Instances
from helpers import read_json, reference, run

from densecap_d2 import DenseCapMapper, DenseCapTrainer
from densecap_d2.checkpoint import ModelFile, import_caffe

INCLUSIVE = torch.tensor([0, 0, 1, 1])
LOSSES = ["loss_caption", "loss_rpn_cls", "loss_rpn_loc", "loss_detection", "loss_box"]
OBJECTNESS = "proposal_generator.rpn_head.objectness_logits."


@pytest.fixture
def expected():
    arrays = np.load(reference("golden/caffe-training/expected.npz"))
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


@pytest.fixture
def training(tmp_path):
    """The imported model in training mode, its config, and the recorded image as its input."""
    golden, file = reference("golden/caffe"), tmp_path / "model.pth"
    words = golden / "vocabulary.txt"
    run("import-caffe", golden / "model.caffemodel", "--vocabulary", words, "--output", file)
    options = ["MODEL.DEVICE", "cpu", "MODEL.DENSECAP.DROPOUT", 0.0, "INPUT.RANDOM_FLIP", "none"]
    cfg = ModelFile.read(file).config([*options, "MODEL.DENSECAP.FAIR_MATCHING", False])
    model = build_model(cfg)
    model.load_state_dict(ModelFile.read(file).state)
    labels = read_json(reference("golden/caffe-training/regions.json"))
    annotations = [
        {
            "bbox": [region[key] for key in ("x", "y", "width", "height")],
            "bbox_mode": BoxMode.XYWH_ABS,
            "caption": region["phrase"],
        }
        for region in labels["regions"]
    ]
    image = {"file_name": golden / "image.png", "width": 720, "height": 480}
    mapped = DenseCapMapper(cfg, is_train=True)(image | {"annotations": annotations})
    true_boxes = torch.tensor([region["box"] for region in labels["regions"]]) + INCLUSIVE
    assert mapped["instances"].gt_boxes.tensor.equal(true_boxes.float())
    return model, cfg, mapped


def as_ours(expected, kind):
    """The recorded gradients or changes, under the names and in the layout of our parameters."""
    layers = {}
    for name in sorted(name for name in expected if name.startswith(f"{kind}/")):
        layers.setdefault(name.removeprefix(f"{kind}/").rpartition(".")[0], []).append(
            expected[name]
        )
    return import_caffe._state(layers)


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


def test_anchors_and_proposals_are_the_authors(training, expected, storage):
    model, _, image = training
    rpn, regions = model.proposal_generator, [image["instances"]]
    images = model.preprocess_image([image])
    features = model.backbone(images.tensor)
    anchors = rpn.anchor_generator([features["conv5"]])

    (labels,), _ = rpn.label_and_sample_anchors(anchors, regions)
    assert [(labels == label).sum() for label in (0, 1)] == [128, 128]
    rpn._subsample_labels = lambda labels: labels
    (labels,), (matched,) = rpn.label_and_sample_anchors(anchors, regions)
    assert labels.equal(expected["anchor_labels_before"])
    offsets = rpn.box2box_transform.get_deltas(anchors[0].tensor, matched)[labels == 1]
    torch.testing.assert_close(offsets, expected["anchor_targets"][labels == 1], atol=1e-5, rtol=0)

    (proposals,), _ = rpn(images, features, regions)
    theirs = expected["proposals"][0] + INCLUSIVE
    assert len(proposals) == len(theirs)
    assert torch.cdist(theirs, proposals.proposal_boxes.tensor, p=torch.inf).amin(1).max() < 0.02
    assert (rpn.nms_thresh, rpn.eval().nms_thresh) == (0.7, 0.6)


def force_samples(model, expected, step):
    """Make the model train on the anchors and boxes that the authors' build drew at this step."""
    rpn, head = model.proposal_generator, model.roi_heads

    def anchors(*arguments):
        _, matched = type(rpn).label_and_sample_anchors(rpn, *arguments)
        return [expected["anchor_labels"][step]], matched

    def boxes(_, targets):
        rois = Boxes(expected["rois"][step] + INCLUSIVE)
        given = Instances(targets[0].image_size, proposal_boxes=rois)
        return type(head).label_and_sample_proposals(head, [given], targets)

    rpn.label_and_sample_anchors, head.label_and_sample_proposals = anchors, boxes
    head.proposal_append_gt, head.positive_fraction = False, 1.0  # All 256 are then kept.


def test_losses_gradients_and_updates_are_the_authors(training, expected, storage):
    model, cfg, image = training
    optimizer = DenseCapTrainer.build_optimizer(cfg, model)
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    before = {name: p.detach().clone() for name, p in trained.items()}
    gradients, changes = as_ours(expected, "grad"), as_ours(expected, "change")
    assert trained.keys() == {name for name, gradient in gradients.items() if gradient.any()}

    for step in range(3):
        force_samples(model, expected, step)
        losses = model([image])
        weighted = expected["losses"][step] * expected["loss_weights"]
        assert [losses[name].item() for name in LOSSES] == pytest.approx(weighted, rel=1e-4)
        optimizer.zero_grad()
        sum(losses.values()).backward()
        norm = torch.stack([p.grad.norm() for p in trained.values()]).norm()
        assert norm == pytest.approx(expected["grad_norms"][step], rel=2e-3)
        for name, parameter in trained.items() if step == 0 else ():
            # The import subtracts the background's gradient, which is minus the foreground's.
            theirs = gradients[name] / (2 if name.startswith(OBJECTNESS) else 1)
            assert relative_error(parameter.grad, theirs) < 5e-3, name
        optimizer.step()

    for name, parameter in trained.items():
        assert relative_error(parameter.detach() - before[name], changes[name]) < 1e-2, name
