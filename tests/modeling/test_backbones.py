import sqlite3
from collections import Counter
from contextlib import closing

import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import CONTEXT, ROOT, WORDS, flat, model_input, tiny_model

from densecap_d2 import DenseCapError
from densecap_d2.architectures import architecture_of, build_model
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.backbones.feature_cache import FeatureCache, without_padding
from densecap_d2.modeling.backbones.timm import TimmBackbone
from densecap_d2.modeling.backbones.vgg import VGG
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Corpus, Vocabulary

PAPER_MODELS = ["baseline", "slstm", "sclstm", "tlstm", "jivc", "imgg", "maxpool", "cocd", "cocg"]


def features(backbone, names):
    return {
        "MODEL.BACKBONE.NAME": backbone,
        "MODEL.RPN.IN_FEATURES": names,
        "MODEL.ROI_HEADS.IN_FEATURES": names[:4],
        "MODEL.FPN.OUT_CHANNELS": 8,
    }


BACKBONES = {
    "timm": features("build_timm_backbone", ["stride16"])
    | {"MODEL.TIMM.NAME": "test_efficientnet"},
    "timm-fpn": features("build_timm_fpn_backbone", ["p3", "p4"])
    | {"MODEL.TIMM.NAME": "test_convnext", "MODEL.TIMM.STRIDES": [8, 16]},
    "resnet-fpn": features("build_resnet_fpn_backbone", ["p2", "p3", "p4", "p5", "p6"])
    | {
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
        "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
        "MODEL.FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
    },
}


def train_and_predict(model):
    with EventStorage():
        loss = sum(model.train()([model_input(), model_input(2, 0, 50, 70)]).values())
    loss.backward()
    assert loss.isfinite()
    assert len(model.eval()([model_input()])[0]["instances"]) > 0


TRAINABLE = [path for path in sorted(ROOT.glob("configs/[a-z]*.yaml")) if path.stem != "detailed"]


@pytest.mark.parametrize("path", TRAINABLE, ids=lambda p: p.stem)
def test_every_config_trains_and_predicts(path):
    narrow = {"MODEL.ROI_BOX_HEAD.FC_DIM": 16, "MODEL.DENSECAP.DIM": 8, "MODEL.DEVICE": "cpu"}
    narrow |= {"MODEL.PIXEL_STD": [1000.0] * 3}  # Tames a ResNet that has no ImageNet weights.
    if "vgg16" in path.stem:
        narrow["MODEL.VGG.WIDTHS"] = [4] * 5
    cfg, corpus = load_config(str(path), flat(narrow)), Corpus(lambda: WORDS, Counter(WORDS).copy)
    vocabulary = architecture_of(cfg).learn_vocabulary(cfg, corpus)
    train_and_predict(build_model(cfg, vocabulary))


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("name", PAPER_MODELS)
def test_every_head_works_on_other_backbones(name, backbone):
    head = load_config(f"{name}_vgg16").MODEL.DENSECAP
    parts = {f"{CONTEXT}.{key}": head.CONTEXT[key] for key in ("SOURCE", "ENTRY")}
    train_and_predict(
        tiny_model(BACKBONES[backbone] | parts | {"MODEL.DENSECAP.BOX_FROM": head.BOX_FROM})
    )


def test_the_papers_model_has_the_published_size_and_anchors():
    cfg = load_config("jivc_vgg16", [f"{CONTEXT}.ENTRY", "late_sum"])
    with torch.device("meta"):
        model = DenseCapRCNN(cfg, vocabulary=Vocabulary(map(str, range(9999))))
    weights = {name: p for name, p in model.named_parameters() if "bias_hh" not in name}
    background_logits = 12 * 513  # Caffe's RPN has two for each anchor.
    assert sum(p.numel() for p in weights.values()) + background_logits == 155_313_823
    frozen = [name for name, p in weights.items() if not p.requires_grad]
    assert len(frozen) == 2 * 7 and all(name.startswith("backbone.") for name in frozen)
    anchors = model.proposal_generator.anchor_generator.generate_cell_anchors([64], [0.5, 1, 2])
    assert (2 * anchors[:, 2:]).tolist() == [[92, 48], [64, 64], [44, 88]]


def test_vgg_rounds_sizes_up():
    vgg = VGG(in_channels=3, widths=[2] * 5, depths=[1] * 5, freeze_at=0)
    assert vgg(torch.zeros(1, 3, 33, 17))["conv5"].shape[2:] == (3, 2)


def test_unpadded_networks_are_brought_to_their_stride():
    maps = TimmBackbone(name="inception_v3", strides=[8, 16], freeze_at=0)(
        torch.zeros(1, 3, 96, 128)
    )
    assert [m.shape[2:] for m in maps.values()] == [(12, 16), (6, 8)]


def test_timm_freezes_early_stages_and_batch_norm():
    backbone = TimmBackbone(name="resnet18", strides=[16], freeze_at=2).train()
    frozen = {
        name.split(".")[0] for name, p in backbone.net.named_parameters() if not p.requires_grad
    }
    assert frozen == {"conv1", "bn1", "layer1"}
    backbone(torch.randn(2, 3, 32, 32))
    assert not backbone.net.layer3[0].bn1.running_mean.any()


@pytest.mark.parametrize(
    ("name", "stride"), [("no_such_net", 16), ("resnet18.a1_in1", 16), ("resnet18", 64)]
)
def test_timm_says_what_it_cannot_build(name, stride):
    with pytest.raises(DenseCapError, match=r"MODEL\.TIMM"):
        TimmBackbone(name=name, strides=[stride], freeze_at=0)


def test_images_of_one_size_are_encoded_together_and_keep_their_places():
    batch, seen = torch.randn(4, 3, 16, 16), []
    batch[0, :, 5:], batch[2, :, :, 11:], batch[3, :, 7:] = 0, 0, 0
    result = without_padding(lambda images: seen.append(images.shape) or {"x": images}, batch, 4)
    assert result["x"].equal(batch)
    assert seen == [(2, 3, 8, 16), (1, 3, 16, 16), (1, 3, 16, 12)]


def test_cached_features_are_those_of_the_image_alone(tmp_path):
    trunk = VGG(in_channels=3, widths=[4, 4], depths=[1, 1], freeze_at=2)
    small, batch = torch.randn(1, 3, 10, 12), torch.randn(2, 3, 16, 16)
    batch[0] = torch.nn.functional.pad(small, (0, 4, 0, 6))
    cache = FeatureCache(trunk, tmp_path)
    first = cache(batch, ["", ""])["conv2"]
    torch.testing.assert_close(first[:1, :, :5, :6], trunk(small)["conv2"], atol=1e-2, rtol=0)

    cache.trunk.encode = None  # From here on, nothing may be computed.
    assert cache(small, [""])["conv2"].equal(first[:1, :, :5, :6])
    trunk.features[0].weight += 1
    assert FeatureCache(trunk, tmp_path).trunk.cache.file != cache.trunk.cache.file


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_feature_cache_serves_any_backbone(backbone, tmp_path):
    model = tiny_model(BACKBONES[backbone])
    model.use_feature_cache(tmp_path)
    train_and_predict(model)
    with closing(sqlite3.connect(model.feature_cache.trunk.cache.file)) as database:
        assert database.execute("SELECT count(*) FROM entries").fetchone() == (2,)


def test_a_timm_backbone_that_was_first_used_in_inference_mode_trains():
    options = BACKBONES["timm"] | {"MODEL.BACKBONE.FREEZE_AT": 2}
    with torch.inference_mode():
        model = tiny_model(options)
        model([model_input()])
    train_and_predict(model)
    learning = [p.grad is not None for p in model.trunk.parameters()]
    assert any(learning) and not all(learning)
    pairs = zip(model.parameters(), tiny_model(options).parameters(), strict=True)
    assert all(ours.requires_grad == usual.requires_grad for ours, usual in pairs)


def test_a_timm_backbone_that_was_built_alone_in_inference_mode_trains():
    with torch.inference_mode():
        backbone = TimmBackbone(name="test_efficientnet", strides=[16], freeze_at=2)
    backbone(torch.randn(1, 3, 32, 32))["stride16"].sum().backward()
    assert {p.grad is None for p in backbone.parameters()} == {True, False}
