#!/usr/bin/env python
"""Train six models of the papers with one backbone, budget and seed, and compare them on `val`.

Run it again after an interrupt: finished models are kept, and the others resume.
"""

import json
import statistics
import time
from argparse import ArgumentParser
from pathlib import Path

from common import densecap, report

from densecap_d2 import DenseCaptioner
from densecap_d2.config import load_config
from densecap_d2.data.index import Index, open_index
from densecap_d2.data.objects import objects_file, read_objects
from densecap_d2.data.source import find_source
from densecap_d2.evaluation.files import score_files
from densecap_d2.evaluation.protocols import PROTOCOLS

MODELS = ("baseline", "tlstm", "jivc", "imgg", "cocd", "cocg")
REFERENCE = "tlstm"  # Differences are from this one, which is the others without their context.


def three_choices(name: str) -> list[str]:
    """Overrides that give the starter config the head of a paper's model."""
    head = load_config(f"{name}_vgg16").MODEL.DENSECAP
    choices = {"BOX_FROM": head.BOX_FROM} | {
        f"CONTEXT.{k}": head.CONTEXT[k] for k in ("SOURCE", "ENTRY")
    }
    return [part for key, value in choices.items() for part in (f"MODEL.DENSECAP.{key}", value)]


def milliseconds(model: Path, index: Index) -> int:
    """The median time for all regions of a photo, with its objects given."""
    captioner, objects = DenseCaptioner.load(model), read_objects(objects_file(index.source.root))
    times = []
    for image, path in index.with_pictures()[:16]:
        start = time.perf_counter()
        captioner.describe(path, objects=objects.get(image.id, []), keep_all=True)
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times[1:]))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=450)
    parser.add_argument("--output", type=Path, default=Path("output/compare_models"))
    parser.add_argument("--json", type=Path)
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="overrides for every model")
    args = parser.parse_intermixed_args()

    folders = {name: args.output / f"{name}-{args.steps}" for name in MODELS}
    for name, folder in folders.items():
        if not (folder / "data_val/score.json").exists():
            run = [
                "SOLVER.MAX_ITER",
                args.steps,
                "SOLVER.CHECKPOINT_PERIOD",
                150,
                "TEST.EVAL_PERIOD",
                0,
            ]
            config = ["--config-file", "starter_dinov2", "--data", args.data, "--resume"]
            densecap("train", *config, *three_choices(name), *run, "OUTPUT_DIR", folder, *args.opts)

    index = open_index(find_source(args.data))
    files = [folder / "data_val/predictions.json" for folder in folders.values()]
    scores = dict(zip(MODELS, score_files(index, files, "val", PROTOCOLS["plain"]), strict=True))
    results = {
        name: {
            **score.minus(scores[REFERENCE]),
            **{key: score.values[key] for key in ("mAP", "mAP_interval", "detection_mAP")},
            "ms_per_image": milliseconds(folders[name], index),
        }
        for name, score in scores.items()
    }
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 2))
    report({"steps": args.steps, "differences_from": REFERENCE, **rounded}, args.json)
