"""Each recipe from end to end, on a few drawn pictures, with small networks and empty caches."""

from argparse import Namespace

import cocg
import grounding
import pytest
import refit
import teach_cocg
import teacher
import torch
import train_general
import transformers
from everyday.test_grounded import DETECTOR, networks  # noqa: F401
from helpers import flat, read_json, write_dataset, write_json

from densecap_d2 import DenseCaptioner, model_zoo
from densecap_d2.checkpoint.hub import load_pretrained
from densecap_d2.everyday.backbones import base_siglip
from densecap_d2.everyday.hues import MEASURED
from densecap_d2.everyday.language_model import Answer, LanguageModel
from densecap_d2.settings.reading import override

THINGS = [(10, 10, 60, 60, "dog"), (0, 60, 128, 36, "grass")]
PHRASES = ["a brown dog on the grass", "a man in a red shirt", "green grass", "a dog"]


@pytest.fixture
def data(tmp_path):
    folder, size = tmp_path / "data", (128, 96)
    everyday = write_dataset(folder / "everyday", dict.fromkeys([1, 2, 3, 4], THINGS), size)
    images = read_json(everyday / "region_descriptions.json")
    for image, source in zip(images, ["coco", "coco", "ade20k", "ade20k"], strict=True):
        image["regions"] = [region | {"source": source} for region in image["regions"]]
    write_json(everyday / "region_descriptions.json", images)
    write_dataset(folder / "flickr-regions", {5: [(10, 10, 60, 80, "a tall man")]}, size)
    (folder / "vg-phrases.txt").write_text("\n".join(PHRASES * 5))
    return folder


def test_general_and_then_cocg(data, networks, tmp_path, monkeypatch, forget):  # noqa: F811
    tokenizer = load_pretrained("PreTrainedTokenizerFast", base_siglip.NAME, "")
    tokenizer.save_pretrained(networks / "siglip")
    processor = transformers.OwlViTImageProcessor(size={"height": 96, "width": 96})
    processor.save_pretrained(networks / "owl")
    monkeypatch.setattr(teacher, "MODEL", str(networks / "owl"))
    monkeypatch.setattr(teacher, "SIDE", 96)
    monkeypatch.setattr(cocg, "BLANK_PICTURES", 1)
    for module, steps in (
        (refit, "STEPS"),
        (grounding, "NAMER_STEPS"),
        (grounding, "SCORER_STEPS"),
    ):
        monkeypatch.setattr(module, steps, 3)
    small = {
        "MODEL.DEVICE": "cpu",
        "MODEL.VIT.NAME": networks / "siglip",
        "MODEL.VIT.LAYERS": [1, 2],
        "MODEL.DENSECAP.DIM": 16,
        "SOLVER.MAX_ITER": 2,
        "SOLVER.IMS_PER_BATCH": 2,
        "SOLVER.FEATURE_CACHE": tmp_path / "cache",
    }
    options = flat(small | {"OUTPUT_DIR": tmp_path / "general"})
    train_general.run(Namespace(model="general", data=data, opts=options))
    forget()

    detector = {f"{DETECTOR}.NAME": networks / "owl", f"{DETECTOR}.PROPOSALS": 12}
    options = flat(small | detector | {"OUTPUT_DIR": tmp_path / "cocg"})
    override(cfg := model_zoo.get_config("cocg"), options)
    cocg.train_cocg(cfg, data, options, general=str(tmp_path / "general/general.pth"))

    forget()

    def answer(_, picture, questions, device):
        green = Answer("green", (1.0,), shares=tuple(float(c == "green") for c in MEASURED))
        return [green if "color" in q.prompt else Answer("No", (1.0,)) for q in questions]

    monkeypatch.setattr(LanguageModel, "answer", answer)
    monkeypatch.setattr(teach_cocg, "PHOTOS", {"everyday": (2, 0)})
    monkeypatch.setattr(teach_cocg, "LEAST_SCORE", 0.0)
    options = flat(small | detector | {"OUTPUT_DIR": tmp_path / "taught"})
    teach_cocg.run(Namespace(data=data, start=tmp_path / "cocg/cocg.pth", opts=options))
    labels = read_json(tmp_path / "taught/data/everyday/annotations.json")["annotations"]
    assert any("green" in label["caption"].split() for label in labels)
    before, after = (
        torch.load(tmp_path / name / "cocg.pth")["model"] for name in ("cocg", "taught")
    )
    changed = [key for key in before if not before[key].equal(after[key])]
    assert changed and all(key.startswith(("describer", "finder.encoder.hints")) for key in changed)

    for name in ("general", "cocg"):
        labels = read_json(tmp_path / name / "data/coco/annotations.json")["annotations"]
        assert "dog" in labels[0]["caption"].split() and labels[0]["bbox"] == [10, 10, 60, 60]
        captioner = DenseCaptioner.load(tmp_path / name / f"{name}.pth")
        names = captioner.model.describer.lexicon.names
        (caption,) = captioner.describe(
            data / "everyday/images/1.jpg", boxes=[9, 9, 70, 70]
        ).captions
        assert names.mentions(caption.split()) and len(names) > 1000
