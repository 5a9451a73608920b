"""On tiny networks with random weights, saved as the hub has them."""

import pytest
import torch
import transformers as hf
from helpers import model_input, tiny_model

from densecap_d2 import DenseCapError
from densecap_d2.checkpoint.hub import PINNED
from densecap_d2.everyday.backbones.hub_vit import HubViT
from densecap_d2.modeling.backbones.feature_cache import FeatureCache

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
WIDE = SIZES | {"intermediate_size": 16}
# Each with the number of tokens that come before its patches.
NETWORKS = {
    "dinov2": (hf.Dinov2Config(**SIZES, patch_size=14), 1),
    "registers": (hf.Dinov2WithRegistersConfig(**SIZES, patch_size=14, num_register_tokens=4), 5),
    "siglip": (hf.SiglipConfig(vision_config=WIDE, text_config=WIDE), 0),
    "vit": (hf.ViTConfig(**WIDE, patch_size=8), 1),
}


def save(folder, kind="dinov2", dtype=torch.float):
    net = hf.AutoModel.from_config(NETWORKS[kind][0]).eval().to(dtype)
    net.save_pretrained(folder)
    hf.ViTImageProcessor(image_mean=[0.2, 0.4, 0.6], image_std=[0.5] * 3).save_pretrained(folder)
    return net.float()


@torch.no_grad()
@pytest.mark.parametrize("kind", NETWORKS)
def test_the_map_holds_the_networks_own_patches_in_float32(kind, tmp_path):
    net = save(tmp_path, kind, torch.bfloat16)
    net = getattr(net, "vision_model", net)
    images, patch = torch.randn(1, 3, 48, 80), net.config.patch_size
    found = HubViT(name=str(tmp_path), layers=[1, 2])(images)["vit"]
    assert found.shape == (1, 32, 3, 5) and found.dtype == torch.float

    size = 3 * patch, 5 * patch
    scaled = torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
    told = {"interpolate_pos_encoding": True} if kind in ("siglip", "vit") else {}
    expected = net(scaled, **told).last_hidden_state[0, NETWORKS[kind][1] :]
    assert not found[0, :16].equal(found[0, 16:])
    assert HubViT(name=str(tmp_path), layers=[1])(images)["vit"].equal(found[:, :16])
    torch.testing.assert_close(found[0, 16:].flatten(1).T, expected, atol=1e-4, rtol=0)


def test_a_model_takes_the_networks_normalisation_and_trains(tmp_path, storage):
    save(tmp_path, "siglip")
    options = {"MODEL.BACKBONE.NAME": "build_hub_vit_backbone", "MODEL.VIT.NAME": tmp_path}
    options |= {"MODEL.VIT.LAYERS": [2], "MODEL.FPN.OUT_CHANNELS": 8}
    model = tiny_model(options | {f"MODEL.{k}.IN_FEATURES": ["p4"] for k in ("RPN", "ROI_HEADS")})
    red = torch.tensor([0, 0, 255]).view(3, 1, 1).expand(3, 16, 16)
    pixel = model.preprocess_image([{"image": red}]).tensor[0, :, 0, 0]
    assert pixel.tolist() == pytest.approx([1.6, -0.8, -1.2])
    with torch.inference_mode():
        model([model_input()])
    sum(model.train()([model_input()]).values()).backward()
    assert model.backbone.reduce.weight.grad.any()


def test_other_weights_under_one_name_get_their_own_cache(tmp_path):
    def features():
        trunk = HubViT(name=str(tmp_path / "net"), layers=[2])
        return FeatureCache(trunk, tmp_path / "cache")(torch.ones(1, 3, 32, 32), [""])["vit"]

    save(tmp_path / "net")
    first = features()
    assert features().equal(first) and len(list(tmp_path.glob("cache/*"))) == 1
    save(tmp_path / "net")
    assert not features().equal(first)


def test_a_shipped_models_backbone_is_pinned():
    name = "facebook/dinov2-small"
    with pytest.MonkeyPatch.context() as patch:
        asked, load = [], hf.AutoConfig.from_pretrained
        patch.setattr(
            hf.AutoConfig, "from_pretrained", lambda *a, **k: asked.append(k) or load(*a, **k)
        )
        assert HubViT(name=name, layers=[12]).width == 384
    assert asked[0]["revision"] == PINNED[name] and len(PINNED[name]) == 40


def test_a_layer_that_the_network_lacks_is_refused(tmp_path):
    save(tmp_path)
    with pytest.raises(DenseCapError, match=r"2 layers.*MODEL\.VIT"):
        HubViT(name=str(tmp_path), layers=[3])(torch.ones(1, 3, 16, 16))
