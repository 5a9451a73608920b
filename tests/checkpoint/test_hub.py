import huggingface_hub
import pytest
from helpers import ROOT

from densecap_d2 import DenseCapError
from densecap_d2.checkpoint import SHIPPED, model_config
from densecap_d2.checkpoint.hub import load_pretrained, pinned
from densecap_d2.settings.reading import flatten


@pytest.mark.parametrize("model", [*SHIPPED, ROOT / "tests/released/cocg.pth"])
def test_every_hub_model_that_a_shipped_model_names_is_pinned(model):
    options = dict(flatten(model_config(model)))
    names = {key: name for key, name in options.items() if key.endswith(".NAME") and "/" in name}
    names = {key: name for key, name in names.items() if not name.endswith(".yaml")}  # The zoo's.
    assert names
    for key, name in names.items():
        assert len(pinned(name, options.get(key.removesuffix("NAME") + "REVISION", ""))) == 40, name


def test_a_tokenizer_is_downloaded_after_its_model_and_never_made_up(tmp_path):
    name = "google/owlvit-base-patch32"
    config = huggingface_hub.hf_hub_download(
        name, "config.json", revision=pinned(name), cache_dir=tmp_path
    )
    with pytest.raises(DenseCapError, match="tokenizer's files are missing"):
        load_pretrained("AutoTokenizer", config.removesuffix("config.json"), "NAME")
    tokenizer = load_pretrained("AutoTokenizer", name, "NAME", cache_dir=tmp_path)
    assert tokenizer.tokenize("a red dog") == ["a</w>", "red</w>", "dog</w>"]
