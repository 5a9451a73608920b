import pickle

import numpy as np
import pytest
import timm
import torch
import torchvision
from detectron2.structures import Boxes
from helpers import WORDS, flat, reference, tiny_config

from densecap_d2 import DenseCapError
from densecap_d2.checkpoint import save_model
from densecap_d2.checkpoint.hub import PINNED
from densecap_d2.checkpoint.imagenet import load_imagenet
from densecap_d2.checkpoint.warm_start import initialise
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Vocabulary

RGB = torch.randint(256, (3, 112, 112), generator=torch.Generator().manual_seed(0)).float()
NORMALISED = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(
    RGB / 255
)[None]


def loaded(config, options):
    cfg = load_config(config, flat({"MODEL.DEVICE": "cpu", "MODEL.DENSECAP.DIM": 8} | options))
    model = DenseCapRCNN(cfg, vocabulary=Vocabulary(WORDS)).eval()
    load_imagenet(cfg, model)
    return model, model.preprocess_image([{"image": RGB.flip(0)}]).tensor


@torch.no_grad()
@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_vgg16_gives_the_source_librarys_own_output(library, tmp_path, monkeypatch):
    """With random weights: from a file of torchvision's, and by name from timm."""
    if library == "torchvision":
        source = torchvision.models.VGG(
            torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"]), init_weights=False
        )
        fc = lambda x: source.classifier[:5](x.flatten(1))  # noqa: E731
    else:
        source = timm.create_model("vgg16")
        hub = {f"timm/vgg16.tv_in1k@{PINNED['timm/vgg16.tv_in1k']}": source}
        monkeypatch.setattr(
            timm, "create_model", lambda _, **how: hub[how["pretrained_cfg_overlay"]["hf_hub_id"]]
        )
        fc = lambda x: source.pre_logits(x).flatten(1)  # noqa: E731
    for layer in source.eval().features:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    weights = "imagenet"
    if library == "torchvision":
        torch.save(source.state_dict(), weights := tmp_path / "vgg16.pth")

    model, images = loaded("cocg_vgg16", {"MODEL.BACKBONE.WEIGHTS": weights})
    (tmp_path / "vgg16.pth").unlink(missing_ok=True)
    features, conv5 = model.backbone(images), source.features[:-1](NORMALISED)
    torch.testing.assert_close(features["conv5"] / 10, conv5, atol=1e-3, rtol=1e-3)
    fc7, *_ = model.roi_heads.encoder(features, [Boxes(torch.tensor([[0, 0, 104, 104]]))])  # 7 x 7
    torch.testing.assert_close(fc7, fc(conv5), atol=1e-3, rtol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize(
    ("config", "name", "feature"),
    [
        ("cocg_resnet18_cpu", "resnet18.a1_in1k", "stride32"),
        ("cocg_r50_fpn", "resnet50.a1_in1k", "res5"),
    ],
)
def test_resnets_from_the_hub_give_timms_own_output(config, name, feature):
    model, _ = loaded(config, {})
    images = model.preprocess_image([{"image": RGB.flip(0)}]).tensor[..., :112, :112]
    expected = timm.create_model(name, pretrained=True).eval().forward_features(NORMALISED)
    torch.testing.assert_close(
        model.backbone.bottom_up(images)[feature], expected, atol=1e-3, rtol=1e-3
    )


@torch.no_grad()
@pytest.mark.parametrize("name", ["test_convnext", "test_efficientnet", "vgg11", "inception_v3"])
def test_timm_files_bring_their_models_normalisation(name, tmp_path):
    extractor = timm.create_model(name, features_only=True).eval()
    state = {key.replace("stages_", "stages."): v for key, v in extractor.state_dict().items()}
    torch.save(state, tmp_path / "net.pth")
    options = {"MODEL.TIMM.NAME": name, "MODEL.BACKBONE.WEIGHTS": tmp_path / "net.pth"}
    model, _ = loaded("cocg_resnet18_cpu", options)
    known = timm.get_pretrained_cfg(name)
    images = model.preprocess_image([{"image": RGB.flip(0)}]).tensor[..., :112, :112]
    expected = extractor(torchvision.transforms.Normalize(known.mean, known.std)(RGB / 255)[None])[
        -1
    ]
    found, scale = model.backbone.bottom_up.net(images)[-1], expected.abs().max()
    torch.testing.assert_close(found / scale, expected / scale, atol=1e-4, rtol=0)


@torch.no_grad()
def test_caffe_weights_bring_caffes_normalisation():
    golden = reference("golden/caffe")
    options = {"MODEL.VGG.WIDTHS": [8, 16, 24, 32, 32], "MODEL.ROI_BOX_HEAD.FC_DIM": 64}
    options |= {
        "MODEL.BACKBONE.WEIGHTS": golden / "model.caffemodel",
        "MODEL.PIXEL_MEAN": [0.0] * 3,
    }
    model, _ = loaded("cocg_vgg16", options)
    image = torchvision.io.decode_image(golden / "image.png").flip(0)
    conv5 = model.backbone(model.preprocess_image([{"image": image}]).tensor)["conv5"][0]
    np.testing.assert_allclose(conv5, np.load(golden / "expected.npz")["conv5_3"], atol=1e-3)


def test_detectron2s_own_files_load_and_others_are_refused(tmp_path):
    model = DenseCapRCNN(tiny_config(), vocabulary=Vocabulary(WORDS))
    state = {key: np.ones(value.shape) for key, value in model.backbone.state_dict().items()}
    (tmp_path / "own.pkl").write_bytes(pickle.dumps({"model": state, "__author__": "us"}))
    load_imagenet(tiny_config({"MODEL.BACKBONE.WEIGHTS": tmp_path / "own.pkl"}), model)
    assert (model.backbone.features[0].weight == 1).all()

    torch.save(torchvision.models.squeezenet1_1().state_dict(), tmp_path / "other.pth")
    for weights, message in [
        (tmp_path / "other.pth", "does not fit"),
        ("no_such_net", "Cannot get"),
    ]:
        with pytest.raises(DenseCapError, match=message):
            load_imagenet(tiny_config({"MODEL.BACKBONE.WEIGHTS": weights}), model)


@torch.no_grad()
@pytest.mark.parametrize("earlier", [(1.0, 1.0, 1.0), (10.0, 3.0, 1.0)])
def test_a_fresh_head_is_scaled_to_fit_an_earlier_runs_trunk(earlier, tmp_path):
    small = {"MODEL.VGG.WIDTHS": [4] * 5, "MODEL.ROI_BOX_HEAD.FC_DIM": 8, "MODEL.DENSECAP.DIM": 8}
    source, _ = loaded("tlstm_vgg16", small | {"MODEL.BACKBONE.WEIGHTS": ""})
    state = source.backbone.state_dict()
    for layer, name in ((source.encoder.fc6, "classifier.0"), (source.encoder.fc7, "classifier.3")):
        state |= layer.state_dict(prefix=f"{name}.")
    torch.save(state, tmp_path / "vgg.pth")
    options = small | {"MODEL.BACKBONE.WEIGHTS": tmp_path / "vgg.pth", "MODEL.DEVICE": "cpu"}
    first, images = loaded("tlstm_vgg16", options | {"MODEL.VGG.GAINS": earlier})
    cfg = load_config("tlstm_vgg16", flat(options | {"MODEL.VGG.GAINS": earlier}))
    save_model(tmp_path / "first.pth", first.state_dict(), cfg)

    options |= {"MODEL.WEIGHTS": tmp_path / "first.pth", "SOLVER.FRESH_MODULES": ["roi_heads"]}
    cfg = load_config("tlstm_vgg16", flat(options))
    initialise(cfg, second := DenseCapRCNN(cfg, vocabulary=Vocabulary(WORDS)).eval())
    boxes = [Boxes(torch.tensor([[0, 0, 104, 104]]))]
    plain, before, after = (
        m.encoder(m.backbone(images), boxes).fc7 for m in (source, first, second)
    )
    assert plain.any()
    torch.testing.assert_close((before, after), (plain, plain), atol=1e-4, rtol=1e-3)
