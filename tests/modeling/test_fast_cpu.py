import pytest
import torch
from helpers import model_input, tiny_model

from densecap_d2.modeling.fast_cpu import kernels
from densecap_d2.modeling.layers import Conv3x3, Linear

x86 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="not a recent x86"
)


@pytest.fixture(autouse=True)
def every_trick(monkeypatch):
    monkeypatch.setattr(kernels, "enabled", True)
    yield
    kernels._works.cache_clear()


def operators(run):
    with torch.profiler.profile(acc_events=True) as profile:
        run()
    return " ".join(event.key for event in profile.key_averages())


@torch.no_grad()
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        *((Linear(40, 30), (rows, 40)) for rows in (0, 1, 17)),
        *(
            (Conv3x3(256, 9), (n, 256, *size))
            for n, *size in [(1, 70, 61), (2, 8, 4), (1, 1, 1100)]
        ),
    ],
)
def test_each_trick_agrees_with_the_plain_path(layer, shape):
    inputs = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))  # Not contiguous.
    fast = layer(inputs)
    kernels.enabled = False
    torch.testing.assert_close(fast, layer(inputs), atol=1e-4, rtol=0)


@x86
def test_the_switch_removes_the_private_operators_and_changes_no_result():
    model, inputs, found = tiny_model({"MODEL.VGG.WIDTHS": [4, 4, 256, 8]}), [model_input()], []
    fast = operators(lambda: found.extend(model(inputs)))
    kernels.enabled = False
    kernels.forget_derived(model)
    plain = operators(lambda: found.extend(model(inputs)))
    assert not any(weight in kernels._derived for weight in model.parameters())
    assert "_linear_pointwise" in fast and "aten::kron" in fast
    assert "_linear_pointwise" not in plain and "aten::kron" not in plain
    a, b = (output["instances"] for output in found)
    assert a.pred_captions == b.pred_captions
    torch.testing.assert_close(a.pred_boxes.tensor, b.pred_boxes.tensor, atol=1e-3, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("changed", [None, lambda inputs, *_: torch.zeros(len(inputs), 4)])
def test_an_operator_that_is_gone_or_has_changed_is_not_used(changed, monkeypatch):
    kernels._works.cache_clear()
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed, raising=False)
    layer, inputs = Linear(5, 4), torch.randn(3, 5)
    torch.testing.assert_close(layer(inputs), inputs @ layer.weight.T + layer.bias)


def test_a_convolution_predicts_with_what_a_fused_optimiser_has_taught_it():
    conv, maps = Conv3x3(256, 4), torch.randn(1, 256, 8, 8)
    with torch.no_grad():
        conv.eval()(maps)
    conv.train()(maps).sum().backward()
    torch.optim.AdamW(conv.parameters(), 0.01, fused=True).step()
    expected = conv(maps)
    with torch.no_grad():
        torch.testing.assert_close(conv.eval()(maps), expected, atol=1e-3, rtol=0)


@x86
def test_a_model_forgets_only_its_own_packed_weights():
    first, second = tiny_model(), tiny_model()
    for model in (first, second):
        model([model_input()])
    first.eval()
    kept = [any(p in kernels._derived for p in model.parameters()) for model in (first, second)]
    assert kept == [False, True]
