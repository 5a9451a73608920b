"""The default model's design, on small networks with random weights."""

import numpy as np
import pytest
import torch
import transformers
from deploy.graphs import PHOTO, check_export
from detectron2.structures import Boxes, Instances
from everyday.test_hub_vit import save as save_network
from helpers import flat, random_boxes, refusal, tiny_config, write_dataset

from densecap_d2 import (
    Captions,
    DenseCapError,
    DenseCaptioner,
    DenseCapTrainer,
    register_densecap_dataset,
)
from densecap_d2.architectures import build_model
from densecap_d2.checkpoint import ModelFile
from densecap_d2.checkpoint.design import design_difference
from densecap_d2.checkpoint.hub import load_pretrained
from densecap_d2.checkpoint.model_file import save_model
from densecap_d2.everyday.backbones import base_siglip
from densecap_d2.everyday.describers.relations import layout, nearness
from densecap_d2.everyday.networks import owlvit
from densecap_d2.everyday.networks.owlvit import OwlNetwork
from densecap_d2.modeling.decoders.lstm import LSTMDecoder
from densecap_d2.modeling.roi_heads.context import ObjectLSTMContext
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Vocabulary

DETECTOR = "MODEL.DENSECAP.DETECTOR"
DECODER = "MODEL.DENSECAP.DECODER"
SENTENCES = "MODEL.DENSECAP.NAMING.SENTENCES"
VOCABULARY = {
    "tokenizer": "unicode",
    "words": ["<name>", "a", "on", "<other>", "red"],
    "names": ["person", "man", "woman", "table", "dining table", *(f"old {i}" for i in range(35))],
}


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    torch.manual_seed(0)
    save_network(folder / "siglip", "siglip")
    tokenizer = load_pretrained("PreTrainedTokenizerFast", base_siglip.NAME, "")
    tokenizer.save_pretrained(folder / "siglip")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    vision = sizes | {"image_size": 96, "patch_size": 16}
    config = transformers.OwlViTConfig(text_config=sizes, vision_config=vision, projection_dim=16)
    network = transformers.OwlViTForObjectDetection(config)
    for parameter in (*network.box_head.parameters(), *network.class_head.parameters()):
        torch.nn.init.normal_(parameter, std=0.25)
    network.save_pretrained(folder / "owl")
    load_pretrained("AutoTokenizer", owlvit.NAME, "").save_pretrained(folder / "owl")
    return folder


def small_config(networks, options=None):
    small = {
        "MODEL.DEVICE": "cpu",
        "MODEL.VIT.NAME": networks / "siglip",
        "MODEL.VIT.LAYERS": [1, 2],
        "MODEL.VIT.BFLOAT16": False,
        "MODEL.RPN.POST_NMS_TOPK_TEST": 10,
        "MODEL.DENSECAP.DIM": 16,
        "MODEL.DENSECAP.MAX_TOKENS": 5,
        "MODEL.DENSECAP.CONTEXT.NUM_OBJECTS": 6,
        f"{DETECTOR}.NAME": networks / "owl",
        f"{DETECTOR}.BFLOAT16": False,
        f"{DETECTOR}.PROPOSALS": 12,
        "INPUT.MIN_SIZE_TEST": 256,
        "INPUT.MAX_SIZE_TEST": 320,
    }
    return load_config("cocg_siglip", flat(small | (options or {})))


@torch.no_grad()
def small_model(networks, options=None, vocabulary=VOCABULARY):
    """It says "<name> on <other>" if it has an object to mention, and otherwise "<name> on"."""
    torch.manual_seed(0)
    model = build_model(small_config(networks, options), vocabulary)
    model.finder.namer.vectors.normal_(std=0.02)
    model.finder.namer.queries.normal_(std=0.3)
    model.describer.lstm.classifier.bias[:] = torch.tensor([5, 0, 30, 0, 20, 10, 0])
    model.describer.mentions.chooser.output[-1].bias += 3
    model.load_state_dict(model.state_dict())
    return model.eval()


def picture(height=200, width=260):
    return {"image": torch.from_numpy(PHOTO[:height, :width].transpose(2, 0, 1).copy())}


@torch.no_grad()
def test_the_detectors_logits_and_boxes_are_those_of_transformers(networks):
    ours = OwlNetwork(str(networks / "owl"), "", bfloat16=False)
    found = ours.embed_image(torch.from_numpy(PHOTO).permute(2, 0, 1)[None])
    queries = ours.embed_texts(["a dog", "a red fire hydrant"], torch.device("cpu"))

    pixels = transformers.OwlViTImageProcessor(size={"height": 96, "width": 96})(
        PHOTO, return_tensors="pt"
    )
    texts = ["a photo of a dog", "a photo of a red fire hydrant"]
    expected = ours.net(**pixels, **ours._tokenizer(texts, padding=True, return_tensors="pt"))
    torch.testing.assert_close(
        found["embeddings"] @ queries.T, expected.logits, atol=0.1, rtol=0.02
    )
    centres, sides = expected.pred_boxes.chunk(2, dim=2)
    corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=2).clamp(0, 1)
    torch.testing.assert_close(found["boxes"], corners, atol=0.01, rtol=0)


@torch.no_grad()
def test_in_bfloat16_the_detectors_boxes_are_not_rounded(networks, monkeypatch):
    monkeypatch.setattr("densecap_d2.modeling.precision.has_native_bfloat16", lambda: True)
    image = picture()["image"][None]
    exact, fast = (
        OwlNetwork(str(networks / "owl"), "", low).embed_image(image) for low in (False, True)
    )
    assert not fast["boxes"].equal(exact["boxes"])
    assert not fast["boxes"].equal(fast["boxes"].bfloat16().float())
    torch.testing.assert_close(fast["boxes"], exact["boxes"], atol=0.03, rtol=0)


@torch.no_grad()
def test_the_detector_gives_objects_and_proposals_which_are_not_moved(networks):
    model = small_model(networks, {"MODEL.ROI_HEADS.NMS_THRESH_TEST": 1.0})
    model.describer.lstm.locator.linear.bias += 1
    inputs = model.propose([picture()])
    detected = inputs.detections[0].pred_boxes.tensor
    assert inputs.proposals[0].proposal_boxes.tensor[:12].equal(detected[:12])
    assert inputs.objects[0].tensor.equal(detected) and len(inputs.proposals[0]) == 22

    found = model([picture()])[0]["instances"].pred_boxes.tensor
    unmoved = torch.cdist(found, inputs.proposals[0].proposal_boxes.tensor).amin(dim=0) < 0.1
    assert unmoved[:12].all() and unmoved[12:].sum() <= 2  # Which lie on a detection.


@torch.no_grad()
def test_a_batch_gives_what_each_picture_gives_alone(networks):
    model, pictures = small_model(networks), [picture(), picture()]
    pictures[1] = {"image": pictures[1]["image"].flip(2), "objects": random_boxes(2, 200, 260)}
    for together, x in zip(model(pictures), pictures, strict=True):
        alone = model([x])[0]["instances"]
        assert together["instances"].pred_captions == alone.pred_captions
        torch.testing.assert_close(together["instances"].scores, alone.scores, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_caption_mentions_only_an_object_that_the_model_is_sure_of(networks):
    def mentions(threshold):
        model = small_model(networks, {f"{DECODER}.MENTION_THRESH": threshold})
        inputs = model.propose([picture()])
        objects = model.encode(inputs, [(200, 260)], [inputs.objects[0][:1]]).objects
        names, scores = model.describer.mentions.mentioned_as[objects.names[0]], objects.scores[0]
        sure = {VOCABULARY["names"][name] for name in names[scores > threshold]}
        captions = model([picture()])[0]["instances"].pred_captions
        return {caption.partition(" on")[2].strip() for caption in captions}, sure, scores

    said, sure, scores = mentions(0.0)
    assert "" not in said and said <= sure
    said, sure, _ = mentions(scores.sort().values[-2].item())
    assert said == sure and len(sure) == 1
    assert mentions(1.0)[0] == {""}


def test_a_phrase_teaches_its_second_name_as_the_other_thing(networks):
    describer, texts = small_model(networks).describer, ["a red man on a dining table", "a table"]
    templates = [describer.templates.encode(text, with_other=True) for text in texts]
    assert [[describer.token_texts[token] for token in tokens] for tokens in templates] == [
        ["a", "red", "<name>", "on", "a", "<other>"],
        ["a", "<name>"],
    ]
    assert describer.lexicon.subject_ids(texts) == [1, 3]
    assert list(map(describer.templates.second_name, texts)) == [4, -1]


def test_the_likeliest_kind_wins_and_a_gender_is_given_only_if_it_is_clear(networks):
    probabilities = torch.zeros(2, 40)
    probabilities[:, :4] = torch.tensor([[0.15, 0.1, 0.35, 0.4], [0.1, 0.2, 0.3, 0.4]])
    certainty, names = small_model(networks).finder.namer.best_names(probabilities)
    assert certainty.tolist() == pytest.approx([0.6, 0.6])
    assert [VOCABULARY["names"][name] for name in names] == ["woman", "person"]


@pytest.mark.parametrize(
    ("name", "logit", "area", "expected"),
    [
        ("man", 3.0, 0.1, "woman"),
        ("man", 1.0, 0.1, "man"),
        ("man", 3.0, 0.01, "man"),
        ("table", 9.0, 0.1, "table"),
    ],
)
def test_a_large_region_gets_a_role_of_its_kind_if_that_is_clear(
    networks, monkeypatch, name, logit, area, expected
):
    namer = small_model(networks, {f"{DECODER}.ROLES": ["woman"]}).finder.namer
    ids, logits = namer.lexicon.names.ids, torch.zeros(1, 40)
    logits[0, ids["woman"]] = logit
    monkeypatch.setattr(namer, "zero_shot", lambda _: logits)
    assert namer.with_roles(torch.tensor([ids[name]]), None, torch.tensor([area])) == ids[expected]


def test_of_two_objects_the_one_around_a_region_is_nearer():
    region = torch.tensor([[10.0, 10, 20, 20]])
    objects = torch.tensor([[50.0, 0, 60, 30], [0, 0, 30, 30], [21, 10, 31, 20], [5, 5, 5, 5]])
    rated = nearness(layout(region, objects[None]))[0]
    assert rated.isfinite().all() and rated[1] > rated[2] > rated[0]


@pytest.mark.parametrize("regions", [0, 2])
def test_every_part_learns_from_a_batch(networks, storage, regions):
    model = small_model(networks, {f"{DECODER}.MENTION_THRESH": 0.0}).train()
    truth = Instances(
        (200, 260),
        gt_boxes=random_boxes(regions, 200, 260),
        gt_classes=torch.zeros(regions, dtype=torch.long),
        gt_captions=Captions(["a man on a table", "a red table"][:regions]),
    )
    losses = model([picture() | {"instances": truth}] * 2)
    sum(losses.values()).backward()
    assert all(loss.isfinite() for loss in losses.values())
    parts = "finder.scorer.cues", "finder.namer.trust", "describer.mentions.chooser.layout"
    learning = [model.get_submodule(part).bias.grad.any().item() for part in parts]
    assert learning == [True, regions > 0, regions > 0]


@pytest.mark.parametrize(("sentences", "uses_slot"), [(False, True), (True, False)])
def test_a_sentence_spells_out_an_undetected_name(networks, storage, sentences, uses_slot):
    options = {f"{DECODER}.MENTION_THRESH": 1.0, SENTENCES: sentences}
    model = small_model(networks, options).train()
    truth = Instances(
        (200, 260),
        gt_boxes=random_boxes(1, 200, 260),
        gt_classes=torch.zeros(1, dtype=torch.long),
        gt_captions=Captions(["a man on a table"]),
    )
    model([picture() | {"instances": truth}])["loss_caption"].backward()
    decoder = model.describer.lstm
    assert decoder.embedding.weight.grad[decoder.vocabulary.ids["<other>"]].any() == uses_slot


@pytest.mark.parametrize(("sentences", "last"), [(False, "and"), (True, "red")])
@torch.no_grad()
def test_a_sentence_does_not_end_on_a_conjunction(networks, sentences, last):
    vocabulary = VOCABULARY | {"words": ["<name>", "a", "and", "<other>", "red"]}
    options = {f"{DECODER}.MENTION_THRESH": 1.0, SENTENCES: sentences}
    any_colour = {f"{DECODER}.COLOUR_THRESH": 0.0, f"{DECODER}.LEAST_HUE": 0.0}
    model = small_model(networks, options | any_colour, vocabulary)
    model.describer.lstm.classifier.bias[-1] = 3  # "red" comes next after the end.
    captions = model([picture()])[0]["instances"].pred_captions
    assert {caption.split()[-1] for caption in captions} == {last}


def test_background_names_are_held_to_those_of_the_first_step(networks, storage):
    model = small_model(networks, {"MODEL.DENSECAP.NAMING.TRAINING.KEEP_NAMES_WEIGHT": 1.0})
    namer, saved = model.train().finder.namer.eval(), set(model.state_dict())
    truth = Instances(
        (200, 260),
        gt_boxes=random_boxes(1, 200, 260),
        gt_classes=torch.zeros(1, dtype=torch.long),
        gt_captions=Captions(["a man"]),
    )
    batch = [picture() | {"instances": truth}]
    assert model(batch)["loss_keep_names"].item() == pytest.approx(0, abs=1e-5)
    namer.prior.data[3] += 1
    model(batch)["loss_keep_names"].backward()
    assert namer.prior.grad.argmax() == 3 and set(model.state_dict()) == saved


def test_the_cache_keeps_the_detectors_boxes_exactly(networks, tmp_path):
    model = small_model(networks)
    expected = model.detector.embed_image(picture()["image"][None])
    model.use_feature_cache(tmp_path)
    for _ in range(2):
        found = model.detector.embed_image(picture()["image"][None])
        assert found["boxes"].equal(expected["boxes"])
        torch.testing.assert_close(
            found["embeddings"], expected["embeddings"], atol=0.02, rtol=0.01
        )
    assert len(list(tmp_path.iterdir())) == 1


def test_it_exports_with_its_detector(networks, tmp_path):
    save_model(tmp_path / "m.pth", small_model(networks).state_dict(), small_config(networks))
    assert np.mean(check_export(tmp_path / "m.pth", tmp_path / "m.onnx")) >= 0.9


def test_given_boxes_without_an_area_get_finite_scores(networks, tmp_path):
    save_model(tmp_path / "m.pth", small_model(networks).state_dict(), small_config(networks))
    model = DenseCaptioner.load(tmp_path / "m.pth").model
    given = Instances(
        (200, 260), pred_boxes=Boxes(torch.tensor([[9.0, 9, 9, 9], [0, 0, 260, 200]]))
    )
    (found,) = model.inference([picture()], [given], do_postprocess=False)
    assert found.scores.isfinite().all() and found.caption_scores.isfinite().all()
    assert len(model.inference([picture()], [given[:0]])[0]["instances"]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({f"{DECODER}.NAME": "LSTMDecoder"}, "needs the names of a GroundedDecoder"),
        ({f"{DECODER}.NAME": "NamingDecoder"}, "needs GroundedDecoder"),
        ({f"{DETECTOR}.OPEN_VOCABULARY": False}, "an open-vocabulary detector"),
        (
            {f"{DETECTOR}.NAME": "facebook/detr-resnet-50", f"{DETECTOR}.REVISION": ""},
            "is no OWL-ViT",
        ),
        ({"MODEL.VIT.SHRINK": 3}, "Use one of 1, 2, 4, 8"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(networks, options, message):
    with pytest.raises(DenseCapError, match=message):
        small_model(networks, options)


def test_an_open_vocabulary_detector_needs_names_and_writes_no_objects(tmp_path):
    cfg = tiny_config({f"{DETECTOR}.OPEN_VOCABULARY": True})
    with pytest.raises(DenseCapError, match="names of a GroundedDecoder"):
        build_model(cfg, Vocabulary(["a"]))
    data = write_dataset(tmp_path, {1: [(5, 5, 50, 50, "a dog")]})
    assert "needs no objects.json" in refusal(
        "detect-objects", data, "--config-file", "cocg_siglip"
    )


def test_the_weights_refuse_another_open_vocabulary_detector():
    options = {"MODEL.WEIGHTS": "cocg", "MODEL.DEVICE": "cpu", f"{DETECTOR}.NAME": "a/b"}
    cfg = load_config("cocg_siglip", flat(options))
    assert "DETECTOR.NAME" in design_difference(cfg, ModelFile.named_by(cfg))


def test_training_normalises_over_all_boxes_and_not_each_chunk(networks, monkeypatch):
    model = small_model(networks)
    inputs = model.propose([picture()], with_proposals=False)
    finder, boxes = model.finder.train(), [random_boxes(5)]
    whole = finder.evidence(inputs, boxes).appearance.early
    monkeypatch.setattr("densecap_d2.modeling.roi_heads.encoder.CHUNK", 4)
    assert torch.allclose(finder.evidence(inputs, boxes).appearance.early, whole, atol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("beams", [1, 3])
def test_an_explanation_has_the_steps_of_the_caption_that_describe_gives(networks, tmp_path, beams):
    options = {f"{DECODER}.MENTION_THRESH": 0.0, "MODEL.DENSECAP.BEAM_SIZE": beams}
    options |= {"MODEL.DENSECAP.NAMING.ANCHOR_IOUS": (2.0, 3.0)}  # Every box is free to move.
    save_model(
        tmp_path / "m.pth", small_model(networks).state_dict(), small_config(networks, options)
    )
    captioner, box = DenseCaptioner.load(tmp_path / "m.pth"), [50, 50, 300, 300]
    model, read = captioner.model, []
    hook = model.describer.lstm.locator.register_forward_hook(lambda *call: read.append(call[2]))
    (caption,) = captioner.describe(PHOTO, boxes=[box]).captions
    hook.remove()
    explanation = captioner.explain(PHOTO, box)
    assert " ".join(explanation.words) == caption
    moved = model.box2box_transform.apply_deltas(read[-1], torch.tensor([box]).float())
    assert explanation.steps[-1] == pytest.approx(moved[0].numpy(), abs=0.01)
    # The words are those of "<name> on <other>", and a name such as "old 3" is one step.
    assert len(explanation.steps) == len(explanation.words) + 1 > 4
    assert len(np.unique(explanation.steps, axis=0)) == 4


def test_the_describer_holds_the_papers_parts_and_inherits_nothing_from_them(networks):
    describer = small_model(networks).describer
    assert (type(describer.context), type(describer.lstm)) == (ObjectLSTMContext, LSTMDecoder)
    assert not hasattr(describer, "score_phrase")


def test_a_resumed_run_holds_the_names_to_those_of_its_very_first_step(networks, tmp_path):
    data = write_dataset(tmp_path / "data", {1: [(5, 5, 50, 50, "a man on a table")]})
    register_densecap_dataset("mine", data)
    save_model(tmp_path / "start.pth", small_model(networks).state_dict(), small_config(networks))
    options = {"MODEL.WEIGHTS": tmp_path / "start.pth", "OUTPUT_DIR": tmp_path / "run"}
    options |= {"DATASETS.TRAIN": ("mine_train",), "SOLVER.FEATURE_CACHE": "", "SOLVER.MAX_ITER": 2}
    options |= {"SOLVER.IMS_PER_BATCH": 1, "MODEL.DENSECAP.NAMING.TRAINING.KEEP_NAMES_WEIGHT": 1.0}
    unbroken = DenseCapTrainer(small_config(networks, options))
    unbroken.resume_or_load(resume=False)
    unbroken.train()
    resumed = DenseCapTrainer(small_config(networks, options | {"SOLVER.MAX_ITER": 3}))
    resumed.resume_or_load()
    resumed.train()
    first, again = (t.bare_model.finder._first_namer for t in (unbroken, resumed))
    torch.testing.assert_close(again.state_dict(), first.state_dict(), atol=0, rtol=0)
    assert not first.prior.equal(unbroken.bare_model.finder.namer.prior)


@torch.no_grad()
def test_many_given_boxes_are_captioned_in_chunks(networks, monkeypatch):
    model, counts = small_model(networks), []
    given = [Instances((200, 260), pred_boxes=random_boxes(n, 200, 260)) for n in (9, 2)]
    expected = model.inference([picture()] * 2, given, do_postprocess=False)
    monkeypatch.setattr("densecap_d2.modeling.roi_heads.prediction.CHUNK", 4)
    model.context.register_forward_hook(lambda *call: counts.append(len(call[2])))
    found = model.inference([picture()] * 2, given, do_postprocess=False)
    assert counts == [6, 4, 1]
    for chunked, whole in zip(found, expected, strict=True):
        assert chunked.pred_captions == whole.pred_captions
        torch.testing.assert_close(chunked.caption_scores, whole.caption_scores)
