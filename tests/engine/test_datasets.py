import pytest
from helpers import tiny_config, write_picture

from densecap_d2 import register_densecap_dataset
from densecap_d2.engine.datasets import training_images


@pytest.mark.parametrize(
    ("rule", "width", "warns"), [("drop", 40, True), ("drop", 39, False), ("clip", 40, False)]
)
def test_a_warning_tells_when_the_papers_rule_drops_many_regions(
    rule, width, warns, tmp_path, caplog
):
    write_picture(tmp_path / "1.jpg", (50, 50))
    rows = ["file_name,x,y,width,height,caption,split", f"1.jpg,10,1,{width},9,the sky,train"]
    rows += [f"1.jpg,{x},20,9,9,a dog,train" for x in (1, 11, 21)]
    (tmp_path / "regions.csv").write_text("\n".join(rows))
    register_densecap_dataset("edges", tmp_path)
    options = {"DATASETS.TRAIN": ("edges_train",), "INPUT.DENSECAP.EDGE_BOXES": rule}
    assert len(training_images(tiny_config(options))) == 1
    assert ("About 25% of the regions of edges_train reach" in caplog.text) == warns
