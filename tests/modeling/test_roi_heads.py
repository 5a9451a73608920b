from copy import deepcopy
from dataclasses import replace
from itertools import product

import pytest
import torch
from detectron2.layers import nms
from detectron2.structures import Boxes, Instances
from helpers import CONTEXT, WORDS, cuda, model_input, random_boxes, tiny_config, tiny_model
from plain import PlainCOCG
from torch.nn import functional as F

from densecap_d2 import DenseCapError
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.decoders.lstm import search
from densecap_d2.modeling.decoders.lstm.search import beam_search, greedy_search, phrase_scores
from densecap_d2.modeling.roi_heads.context import geometry_of
from densecap_d2.structures import Vocabulary

FUSIONS = [f"{when}_{how}" for when in ("early", "late") for how in ("concat", "sum", "product")]
CONTEXTS = [
    ("", ""),
    *(("ImageContext", entry) for entry in [*FUSIONS, "guidance"]),
    ("RegionImageContext", "guidance"),
    ("MaxPoolContext", "late_concat"),
    ("ObjectLSTMContext", "late_concat"),
    ("ObjectLSTMContext", "guidance"),
]
VARIANTS = [
    pytest.param(
        {f"{CONTEXT}.SOURCE": source, f"{CONTEXT}.ENTRY": entry, "MODEL.DENSECAP.BOX_FROM": box},
        id=f"{source}-{entry}-{box}",
    )
    for (source, entry), box in product(CONTEXTS, ["region", "shared", "shared_concat", "twin"])
] + [
    pytest.param({f"{CONTEXT}.{key}": value}, id=f"{key}-{value}")
    for key, value in [("GEOMETRY", False), ("GUIDE_LOCATION", False), ("NUM_OBJECTS", 1)]
]
HINTS = {"MODEL.DENSECAP.EXTRA_FEATURES": [["conv4", 2]], "MODEL.DENSECAP.HINT_FEATURES": ["conv4"]}
VARIANTS += [
    pytest.param(HINTS | {f"{CONTEXT}.ENTRY": entry}, id=f"hints-{entry}")
    for entry in ("guidance", "late_concat")
]


def codes_of(head, count=30):
    features = {"conv4": torch.randn(1, 8, 8, 8)}
    encoded = head.encode(features, [(64, 64)], [random_boxes(count)], [random_boxes(3)])
    return head.with_context(encoded)


def proposals_of(count, size=(64, 64)):
    return Instances(size, proposal_boxes=random_boxes(count, *size))


def forced_log_probs(decoder, regions, captions):
    forced = decoder(regions, captions)
    each = -F.cross_entropy(forced.logits, forced.targets, reduction="none")
    return torch.stack([part.sum() for part in each.split([len(c) + 1 for c in captions])])


@torch.no_grad()
@pytest.mark.parametrize("options", VARIANTS)
def test_decoding_equals_teacher_forcing_on_its_own_output(options):
    head = tiny_model(options).roi_heads
    regions = codes_of(head)
    decoded = greedy_search(head.decoder, regions, max_tokens=6)
    emitted = [row[: row.index(0) + 1] if 0 in row else row for row in decoded.tokens.tolist()]
    forced = head.decoder(regions, [tokens[:-1] for tokens in emitted])
    log_probs, tokens = forced.logits.log_softmax(1).max(1)
    assert tokens.tolist() == [token for row in emitted for token in row]
    sums = torch.stack([part.sum() for part in log_probs.split(list(map(len, emitted)))])
    torch.testing.assert_close(
        (decoded.offsets, decoded.log_probs), (forced.offsets, sums), atol=1e-4, rtol=0
    )


@torch.no_grad()
@pytest.mark.parametrize("options", VARIANTS)
def test_an_image_gets_the_same_result_alone_and_in_a_batch(options):
    head = tiny_model(options).roi_heads
    features = torch.randn(4, 8, 8, 8)
    sizes, counts = [(64, 64), (40, 64), (64, 48), (64, 64)], [9, 1, 0, 6]
    proposals = list(map(proposals_of, counts, sizes))
    objects = [random_boxes(n, *size) for n, size in zip([0, 12, 2, 3], sizes, strict=True)]
    batch, _ = head(None, {"conv4": features}, proposals, objects=objects)
    for i, together in enumerate(batch):
        (alone,), _ = head(None, {"conv4": features[[i]]}, [proposals[i]], objects=[objects[i]])
        assert alone.pred_captions == together.pred_captions
        torch.testing.assert_close(alone.scores, together.scores)
        torch.testing.assert_close(
            alone.pred_boxes.tensor, together.pred_boxes.tensor, atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("options", VARIANTS)
def test_every_weight_gets_a_gradient(options, storage):
    model = tiny_model(options).train()
    sum(model([model_input(), model_input(0, 0, 48, 64), model_input(5, 0)]).values()).backward()
    learning = {n for n, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    idle = [n for n, p in model.named_parameters() if p.requires_grad and n not in learning]
    one_step = options.get(f"{CONTEXT}.NUM_OBJECTS") == 1
    assert idle == ["roi_heads.context.encoder.lstm.weight_hh_l0"] * one_step


@pytest.mark.parametrize("graded", [False, True])
@pytest.mark.parametrize("counts", [[(0, 0)], [(0, 3)], [(2, 0)], [(0, 0), (0, 0)], [(1, 1)] * 5])
def test_images_without_regions_or_objects_train(counts, graded, storage):
    model = tiny_model({"MODEL.DENSECAP.GRADED_SCORES": graded}).train()
    losses = model([model_input(*pair) for pair in counts])
    assert set(losses) == {
        "loss_caption",
        "loss_detection",
        "loss_box",
        "loss_rpn_cls",
        "loss_rpn_loc",
    }
    sum(losses.values()).backward()
    assert all(loss.isfinite() for loss in losses.values())
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize(("fair", "learned"), [(True, 3), (False, 1)])
def test_proposals_on_a_box_with_several_phrases_learn_all_of_them(fair, learned, storage):
    head = tiny_model({"MODEL.DENSECAP.FAIR_MATCHING": fair}).roi_heads
    truth = model_input(3)["instances"]
    truth.gt_boxes = truth.gt_boxes[[0, 0, 0]]
    proposals = Instances(
        (64, 64), proposal_boxes=truth.gt_boxes[[0] * 40], objectness_logits=torch.zeros(40)
    )
    (sampled,) = head.label_and_sample_proposals([proposals], [truth])
    assert set(sampled.gt_captions) == set(truth.gt_captions[:learned])


def test_losses_follow_their_definitions(storage):
    weights = {
        "MODEL.DENSECAP.DETECTION_LOSS_WEIGHT": 0.1,
        "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT": 0.2,
    }
    head = tiny_model(weights | {"MODEL.DENSECAP.GRADED_SCORES": False}).roi_heads.train()
    x, features = model_input(4), {"conv4": torch.randn(1, 8, 8, 8)}
    proposals = proposals_of(40)
    proposals.objectness_logits = torch.zeros(40)
    (sampled,), losses = head(None, features, [proposals], [x["instances"]], [x["objects"]])

    encoded = head.encode(features, [(64, 64)], [sampled.proposal_boxes], [x["objects"]])
    is_region = sampled.gt_classes == 0
    positive, regions = sampled[is_region], head.with_context(encoded, is_region)
    captions = [head.decoder.vocabulary.encode(text) for text in positive.gt_captions]
    tokens = sum(len(caption) + 1 for caption in captions)
    score = head.score(encoded)
    error = head.decoder(regions, captions).offsets - head.box2box_transform.get_deltas(
        positive.proposal_boxes.tensor, positive.gt_boxes.tensor
    )
    expected = {
        "loss_caption": -forced_log_probs(head.decoder, regions, captions).sum() / tokens,
        "loss_detection": -0.1 * score.where(is_region, 1 - score).log().mean(),
        "loss_box": 0.2
        * (error**2 / 2).where(error.abs() < 1, error.abs() - 0.5).sum()
        / len(sampled),
    }
    torch.testing.assert_close(losses, expected)


@pytest.mark.parametrize(
    ("order", "expected"), [("location", [2, 1, 0]), ("area", [1, 0, 2]), ("confidence", [0, 1, 2])]
)
def test_the_whole_image_comes_first_then_the_most_confident_objects_in_order(order, expected):
    context = tiny_model({f"{CONTEXT}.ORDER": order, f"{CONTEXT}.NUM_OBJECTS": 4}).roi_heads.context
    objects = [[30, 0, 50, 20], [10, 20, 40, 50], [10, 5, 15, 10], [0, 0, 60, 60]]
    boxes = context.boxes(Boxes(torch.tensor([[0, 0, 80, 50]])), Boxes(torch.tensor(objects)))
    assert boxes.tensor.tolist() == [[0, 0, 80, 50], *(objects[i] for i in expected)]


def test_geometry():
    values = geometry_of(Boxes(torch.tensor([[20, 10, 60, 35]])), (50, 80))
    assert values[0].tolist() == pytest.approx([0.25, 0.2, 0.75, 0.7, 0.25])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({f"{CONTEXT}.SOURCE": ""}, "set both, or neither"),
        ({f"{CONTEXT}.ENTRY": ""}, "set both, or neither"),
        ({f"{CONTEXT}.ENTRY": "late"}, "'late_concat'"),
        ({f"{CONTEXT}.SOURCE": "Objects"}, "'ObjectLSTMContext'"),
        ({f"{CONTEXT}.ORDER": "size"}, "'area'"),
        ({f"{CONTEXT}.NUM_OBJECTS": 0}, "1 or more"),
        ({"MODEL.DENSECAP.BOX_FROM": "lstm"}, "'twin'"),
        (HINTS | {"MODEL.DENSECAP.HINT_FEATURES": ["colour"]}, "HINT_FEATURES.*'conv4'"),
        ({"MODEL.ROI_HEADS.IN_FEATURES": ["res4"]}, "conv4"),
    ],
)
def test_senseless_models_are_refused(options, message):
    with pytest.raises(DenseCapError, match=message):
        tiny_model(options)


@torch.no_grad()
def test_one_beam_is_greedy_and_enough_beams_find_the_likeliest_caption():
    decoder = (head := tiny_model(words=["a", "b"]).roi_heads).decoder
    decoder.classifier.bias[0] -= 1
    regions = codes_of(head)
    greedy = greedy_search(decoder, regions, 3)
    torch.testing.assert_close(beam_search(decoder, regions, 3, 1), greedy, atol=1e-4, rtol=0)

    best = beam_search(decoder, regions, 3, 40)
    assert (best.log_probs > greedy.log_probs + 1e-3).any()
    for caption in [c for length in range(3) for c in product([1, 2, 3], repeat=length)]:
        assert (forced_log_probs(decoder, regions, [caption] * 30) <= best.log_probs + 1e-4).all()


@torch.no_grad()
def test_the_end_penalty_lengthens_captions_and_is_no_part_of_their_probability():
    decoder = (head := tiny_model().roi_heads).decoder
    regions = codes_of(head)
    decoder.classifier.bias[0] += 0.3
    plain, longer = greedy_search(decoder, regions, 6), greedy_search(decoder, regions, 6, 0.3)
    assert (longer.tokens != 0).sum() > (plain.tokens != 0).sum()
    torch.testing.assert_close(beam_search(decoder, regions, 6, 1, 0.3), longer, atol=1e-4, rtol=0)
    ended = longer.tokens[:, -1] == 0
    captions = [row[: row.index(0)] for row in longer.tokens[ended].tolist()]
    expected = forced_log_probs(decoder, regions.select(ended), captions)
    torch.testing.assert_close(longer.log_probs[ended], expected, atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("rivals", [2, 4, 10, 99])
def test_phrase_scores_equal_teacher_forcing_above_the_floor(rivals, monkeypatch):
    monkeypatch.setattr(search, "RIVALS", rivals)
    head = tiny_model(HINTS).roi_heads
    regions, start = codes_of(head), torch.randn(30)
    exact = start + forced_log_probs(head.decoder, regions, [[2, 3, 5]] * 30)
    floor = exact.mean().item()
    scores = start + phrase_scores(head.decoder, regions, [2, 3, 5], floor - start)
    torch.testing.assert_close(scores, exact.where(exact >= floor, -torch.inf))


@torch.no_grad()
def test_checking_for_ended_captions_less_often_changes_nothing(monkeypatch):
    head = tiny_model().roi_heads
    regions = codes_of(head)
    expected = greedy_search(head.decoder, regions, 6)
    assert len(set((expected.tokens != 0).sum(1).tolist())) > 2
    monkeypatch.setitem(search.CHECK_EVERY, "cpu", 4)
    torch.testing.assert_close(greedy_search(head.decoder, regions, 6), expected, atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize(("limit", "readable"), product([-1, 0, 1, 7, 999], [False, True]))
def test_stopping_early_gives_the_regions_of_a_full_run(limit, readable, monkeypatch):
    monkeypatch.setattr("densecap_d2.modeling.roi_heads.prediction.CHUNK", 16)
    head = tiny_model().roi_heads
    features, objects = {"conv4": torch.randn(1, 8, 8, 8)}, [random_boxes(3)]
    boxes = (proposals := proposals_of(90)).proposal_boxes
    options = replace(head.options, limit=limit, readable_only=readable, nms_thresh=0.3)
    (found,), _ = head(None, features, [proposals], objects=objects, options=options)

    encoded = head.encode(features, [(64, 64)], [boxes], objects)
    decoded = greedy_search(head.decoder, head.with_context(encoded), 6)
    moved = head.box2box_transform.apply_deltas(decoded.offsets, boxes.tensor).clamp(0, 64)
    captions = [head.decoder.vocabulary.decode(row) for row in decoded.tokens.tolist()]
    keep = nms(moved, head.score(encoded), 0.3).tolist()
    keep = [i for i in keep if not readable or (captions[i] and "<unk>" not in captions[i])]
    keep = keep if limit < 0 else keep[:limit]
    assert found.pred_captions == [captions[i] for i in keep]
    torch.testing.assert_close(found.pred_boxes.tensor, moved[keep], atol=1e-3, rtol=0)


@torch.no_grad()
@torch.no_grad()
@pytest.mark.parametrize("move_empty", [True, False])
def test_boxes_that_need_no_words_are_suppressed_before_captioning(move_empty, monkeypatch):
    model = tiny_model(
        {"MODEL.DENSECAP.BOX_FROM": "region", "MODEL.DENSECAP.MOVE_EMPTY": move_empty}
    )
    decoder, inputs, counts = model.roi_heads.decoder, [model_input(), model_input()], []
    generate = decoder.generate
    monkeypatch.setattr(
        decoder, "generate", lambda r, o: counts.append(len(r.code)) or generate(r, o)
    )
    found = [result["instances"] for result in model(inputs)]
    assert (counts == [sum(map(len, found))]) == move_empty

    monkeypatch.setattr(decoder, "offsets_before_words", lambda fc7: None)
    for regions, result in zip(found, model(inputs), strict=True):
        assert regions.pred_captions == result["instances"].pred_captions
        torch.testing.assert_close(regions.pred_boxes.tensor, result["instances"].pred_boxes.tensor)


@pytest.mark.parametrize("seed", range(4))
def test_the_fast_decoder_gives_the_plain_ones_captions_and_boxes(seed):
    head, boxes = tiny_model(seed=seed).roi_heads, random_boxes(60)
    encoded = head.encode({"conv4": torch.randn(1, 8, 8, 8)}, [(64, 64)], [boxes], [boxes[:5]])
    expected = PlainCOCG(head).predict(encoded, (64, 64), boxes, head.options.nms_thresh)
    (found,) = head.predict(encoded, [(64, 64)], [boxes], head.options)
    assert len(set(found.pred_captions)) > 1
    assert found.pred_captions == expected.pred_captions
    torch.testing.assert_close(
        found.pred_boxes.tensor, expected.pred_boxes.tensor, atol=1e-3, rtol=0
    )


@torch.no_grad()
def test_decoding_follows_the_weights_when_they_change():
    head, other = tiny_model().roi_heads, tiny_model(seed=1).roi_heads
    regions = codes_of(head)
    first = greedy_search(head.decoder, regions, 6)
    head.load_state_dict(other.state_dict())
    expected = greedy_search(other.decoder, regions, 6)
    assert not expected.tokens.equal(first.tokens)
    torch.testing.assert_close(greedy_search(head.decoder, regions, 6), expected)

    head.decoder.embedding.weight.neg_()
    assert not greedy_search(head.decoder, regions, 6).tokens.equal(expected.tokens)
    head.decoder.embedding.weight.neg_()
    torch.testing.assert_close(greedy_search(head.decoder, regions, 6), expected)

    head.decoder.embedding.weight.data.zero_()  # Unseen, as by a fused optimiser.
    assert not greedy_search(head.eval().decoder, regions, 6).tokens.equal(expected.tokens)


@torch.no_grad()
def test_boxes_are_not_rounded_to_the_features_precision():
    encoder, maps = tiny_model(HINTS).roi_heads.encoder, torch.randn(1, 8, 40, 80).bfloat16()
    boxes = [Boxes(torch.tensor([[517.9, 257, 534.1, 275]]))]
    low, full = (encoder({"conv4": m}, boxes) for m in (maps, maps.float()))
    torch.testing.assert_close(low[:4], full[:4])


def test_loading_a_part_of_a_model_leaves_its_optional_layers():
    model = tiny_model(HINTS)
    model.load_state_dict({"pixel_std": torch.ones(3, 1, 1)}, strict=False)
    assert model.roi_heads.encoder.hints["conv4"].weight.all()


def test_a_model_that_was_made_in_inference_mode_predicts():
    x = model_input()
    expected, weights = tiny_model()([x])[0]["instances"], tiny_model().state_dict()
    with torch.inference_mode():
        model = deepcopy(tiny_model(seed=1))  # A copy's weights have no version counters.
        assert model.roi_heads.decoder.embedding.weight.is_inference()
        model([x])
        model.load_state_dict(weights)
        assert model([x])[0]["instances"].pred_captions == expected.pred_captions


@pytest.mark.parametrize("training", [False, True])
def test_encoding_in_chunks_changes_nothing(training, monkeypatch):
    options = {"MODEL.DENSECAP.NORMALIZE_CODES": True, "MODEL.DENSECAP.DROPOUT": 0.0}
    encoder = tiny_model(options).roi_heads.encoder.train(training)
    inputs = {"conv4": torch.randn(4, 8, 8, 8)}, [random_boxes(n) for n in (21, 0, 3, 9)]
    expected = encoder(*inputs)[:2]
    monkeypatch.setattr("densecap_d2.modeling.roi_heads.encoder.CHUNK", 2)
    torch.testing.assert_close(encoder(*inputs)[:2], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
def test_mixed_precision_trains_and_predicts(device, storage):
    model = tiny_model().to(device)
    with torch.autocast(device, torch.bfloat16):
        (output,) = model([model_input()])
        losses = model.train()([model_input(), model_input(0, 0)])
    assert len(output["instances"]) > 0
    assert sum(losses.values()).isfinite()


def test_the_head_predicts_with_gradients_on():
    model, x = tiny_model({"MODEL.DENSECAP.BOX_FROM": "region"}), model_input()
    features = model.backbone(model.preprocess_image([x]).tensor)
    proposals = [Instances((64, 64), proposal_boxes=random_boxes(20))]
    (found,), _ = model.roi_heads(None, features, proposals, objects=[x["objects"]])
    assert 0 < len(found) <= 20


def test_graded_scores_follow_the_overlap():
    truth = Boxes(torch.tensor([[0.0, 0, 100, 10]] * 4))
    boxes = Boxes(torch.tensor([[0.0, 0, width, 10] for width in (20, 40, 60, 90)]))
    proposals = Instances((10, 100), proposal_boxes=boxes, gt_boxes=truth)
    proposals.objectness_logits = torch.zeros(4)
    targets = tiny_model().roi_heads.scorer.targets(proposals)
    assert targets[:, 0].tolist() == pytest.approx([0, 0.3, 0.7, 1])


def test_init_std_draws_the_papers_new_layers():
    cfg = tiny_config({"MODEL.DENSECAP.INIT_STD": 0.01})
    head = DenseCapRCNN(cfg, vocabulary=Vocabulary(WORDS)).roi_heads
    drawn = {n for n, p in head.named_parameters() if p.dim() > 1 and 0.007 < p.std() < 0.013}
    others = {n for n, p in head.named_parameters() if p.dim() > 1} - drawn
    assert others == {"encoder.fc6.weight", "encoder.fc7.weight"}


@pytest.mark.parametrize("std", [0.0, 0.01])
def test_the_forget_bias_reaches_only_the_decoders_forget_gates(std):
    plain, opened = (
        tiny_model({"MODEL.DENSECAP.INIT_STD": std, "MODEL.DENSECAP.FORGET_BIAS": bias})
        for bias in (0.0, 2.0)
    )
    changed = {
        key.partition("decoder.")[2]: (value - plain.state_dict()[key]).view(4, -1).mean(dim=1)
        for key, value in opened.state_dict().items()
        if not value.equal(plain.state_dict()[key])
    }
    assert set(changed) == {f"lstms.{name}.lstm.bias_ih_l0" for name in ("caption", "location")}
    for by_gate in changed.values():
        assert by_gate.tolist() == pytest.approx([0, 2, 0, 0])
