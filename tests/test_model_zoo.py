import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model

from densecap_d2 import DenseCapError, model_zoo


@pytest.mark.parametrize("name", ["starter", "starter_dinov2", "configs/starter_dinov2.yaml"])
def test_a_trained_config_names_weights_that_the_stock_checkpointer_takes(name):
    cfg = model_zoo.get_config(name, trained=True)
    assert (
        cfg.MODEL.WEIGHTS == "densecap://starter" and not model_zoo.get_config(name).MODEL.WEIGHTS
    )
    model = build_model(cfg)
    DetectionCheckpointer(model).load(cfg.MODEL.WEIGHTS)
    torch.testing.assert_close(model.state_dict(), model_zoo.get(name, trained=True).state_dict())


def test_names_without_a_config_or_weights_are_refused():
    assert model_zoo.get_config("cocg_vgg16.yaml").MODEL.DENSECAP.CONTEXT.ENTRY == "guidance"
    with pytest.raises(DenseCapError, match="No trained model ships for cocg_vgg16"):
        model_zoo.get_config("cocg_vgg16", trained=True)
    with pytest.raises(DenseCapError, match="no such config"):
        model_zoo.get_config("nothing")
    cfg = model_zoo.get_config("starter")
    cfg.MODEL.WEIGHTS = "densecap://nothing"
    with pytest.raises(DenseCapError, match="'starter'"):
        build_model(cfg)


def test_a_users_config_builds_on_a_shipped_one_unless_it_has_its_own(tmp_path):
    (mine := tmp_path / "mine.yaml").write_text("_BASE_: cocg_vgg16.yaml\nSEED: 5")
    cfg = model_zoo.get_config(str(mine))
    assert (cfg.SEED, cfg.SOLVER.MAX_ITER, cfg.SOLVER.MOMENTUM) == (5, 600_000, 0.98)
    (tmp_path / "tlstm_vgg16.yaml").write_text("SEED: 9")  # Not the shipped config's own base.
    assert model_zoo.get_config(str(mine)).SOLVER.MOMENTUM == 0.98
    (tmp_path / "cocg_vgg16.yaml").write_text("_BASE_: 'cocg_vgg16.yaml'  # Not itself.")
    assert model_zoo.get_config(str(mine)).SOLVER.MAX_ITER == 600_000
    (tmp_path / "cocg_vgg16.yaml").write_text("SOLVER: {MAX_ITER: 3}")
    assert model_zoo.get_config(str(mine)).SOLVER.MAX_ITER == 3
    for base in ("absent.yaml", "gone/cocg_vgg16.yaml"):
        mine.write_text(f"_BASE_: {base}")
        with pytest.raises(DenseCapError, match=rf"mine\.yaml: its _BASE_.*{base}"):
            model_zoo.get_config(str(mine))
