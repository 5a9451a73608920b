import pytest
from helpers import ROOT

from densecap_d2.checkpoint import SHIPPED, ModelFile, find_model
from densecap_d2.checkpoint.hub import pinned
from densecap_d2.config import flatten


@pytest.mark.parametrize("model", [*SHIPPED, ROOT / "tests/released/cocg.pth"])
def test_every_hub_model_that_a_shipped_model_names_is_pinned(model):
    options = dict(flatten(ModelFile.read(find_model(model)).trained_with))
    names = {key: name for key, name in options.items() if key.endswith(".NAME") and "/" in name}
    assert names
    for key, name in names.items():
        assert len(pinned(name, options.get(key.removesuffix("NAME") + "REVISION", ""))) == 40, name
