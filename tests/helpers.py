"""What many tests need: tiny models, small datasets, and the command."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from densecap_d2 import Captions
from densecap_d2.cli import main
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.detectors import ObjectDetector
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Vocabulary

ROOT = Path(__file__).parents[1]
WORDS = ["a", "red", "blue", "dog", "cat", "on", "the", "left", "right"]
CONTEXT = "MODEL.DENSECAP.CONTEXT"
TINY = {
    "MODEL.DEVICE": "cpu",
    "MODEL.VGG.WIDTHS": [4, 4, 8, 8],
    "MODEL.ROI_BOX_HEAD.FC_DIM": 24,
    "MODEL.DENSECAP.DIM": 16,
    "MODEL.DENSECAP.EMIT_UNKNOWN": True,
    "MODEL.DENSECAP.NORMALIZE_CODES": False,
    "MODEL.DENSECAP.MAX_TOKENS": 6,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.WARMUP_ITERS": 0,
}
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def reference(name):
    """A file of the reference data, which is not part of the project."""
    path = Path(os.getenv("DENSECAP_REFERENCE_DATA", ROOT.parent / "shared"), name)
    if not path.exists():
        pytest.skip(f"{name} is not in $DENSECAP_REFERENCE_DATA")
    return path


def flat(options):
    return [str(part) for pair in options.items() for part in pair]


def tiny_config(options=None):
    return load_config("cocg_scenes", flat(TINY | (options or {})))


def tiny_model(options=None, words=WORDS, seed=0):
    """Untrained, but with weights large enough that captions differ in words and length."""
    torch.manual_seed(seed)
    model = DenseCapRCNN(tiny_config(options), vocabulary=Vocabulary(words))
    with torch.no_grad():
        for name, parameter in model.roi_heads.named_parameters():
            if parameter.dim() > 1 and ("decoder.lstms" in name or "hints" in name):
                parameter.normal_(std=0.5)
            elif parameter.dim() > 1 and "locator" not in name and "embedding" not in name:
                parameter *= 3
        classifier = model.roi_heads.decoder.classifier
        classifier.bias.zero_()
        classifier.weight[0], classifier.bias[0] = 0, 0.3
    model.load_state_dict(model.state_dict())
    return model.eval()


def detector_that_finds(seen, proposals=0, **fields):
    """It finds the same in every picture, and adds the picture to the list `seen`."""

    class Fixed(ObjectDetector):
        def __call__(self, bgr):
            seen.append(bgr)
            return Instances(bgr.shape[:2], **fields)

    return Fixed("", "", 0, 0, 0, "cpu", proposals=proposals)


def random_boxes(count, height=64, width=64):
    start = torch.rand(count, 2) * torch.tensor([width, height]) * 0.5
    return Boxes(torch.cat([start, start + 4 + torch.rand(count, 2) * min(height, width) * 0.4], 1))


def model_input(regions=3, objects=2, height=64, width=64):
    phrases = ["a red dog", "the cat on the left", "an unknown word", "cat"]
    instances = Instances(
        (height, width),
        gt_boxes=random_boxes(regions, height, width),
        gt_classes=torch.zeros(regions, dtype=torch.long),
        gt_captions=Captions(phrases[i % 4] for i in range(regions)),
    )
    return {
        "image": torch.randint(256, (3, height, width), dtype=torch.uint8),
        "instances": instances,
        "objects": random_boxes(objects, height, width),
    }


def write_picture(path, size=(100, 80), seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR).save(path, **options)
    return path


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def read_json(path):
    return json.loads(Path(path).read_text())


def write_dataset(folder, regions, size=(100, 80), split="train", pictures=True):
    """Visual Genome's layout, from {image id: [(x, y, width, height, phrase)]}."""
    keys = ("x", "y", "width", "height", "phrase")
    images = [{"image_id": i, "width": size[0], "height": size[1]} for i in regions]
    write_json(folder / "image_data.json", images)
    described = [
        {"id": i, "regions": [dict(zip(keys, row, strict=True)) for row in rows]}
        for i, rows in regions.items()
    ]
    write_json(folder / "region_descriptions.json", described)
    if split:
        write_json(folder / "splits.json", {split: list(regions)})
    for i in regions if pictures else ():
        write_picture(folder / "images" / f"{i}.jpg", size, seed=i)
    return folder


def run(*arguments):
    main([str(argument) for argument in arguments])


def refusal(*arguments):
    """The one message with which the command stops."""
    with pytest.raises(SystemExit) as stop:
        run(*arguments)
    assert isinstance(stop.value.code, str), "a message makes the exit status 1"
    return stop.value.code


def train(data, output, options=None, *flags):
    options = TINY | {"OUTPUT_DIR": output} | (options or {})
    run("train", "--config-file", "cocg_scenes", "--data", data, *flags, *flat(options))
