#!/usr/bin/env python
"""Train six models of the papers with one backbone, budget and seed, and compare them on `val`.

Run it again after an interrupt: finished models are kept, and the others resume.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from itertools import chain, cycle
from pathlib import Path

from common import densecap, report, side_by_side

from densecap_d2 import DenseCaptioner
from densecap_d2.config import load_config
from densecap_d2.data.index import Index, open_index
from densecap_d2.data.objects import objects_file, read_objects
from densecap_d2.data.source import find_source
from densecap_d2.evaluation.files import score_files
from densecap_d2.evaluation.protocols import PROTOCOLS

MODELS = ("baseline", "tlstm", "jivc", "imgg", "cocd", "cocg")
REFERENCE = "tlstm"  # Differences are from this one, which is the others without their context.
# The starter's head without its own ways to better words, and cheap enough for six runs in an hour.
PLAINER = {
    "MODEL.DENSECAP.HINT_FEATURES": [],
    "MODEL.DENSECAP.END_PENALTY": 0.0,
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.4,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 3,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 32,
    "MODEL.ROI_HEADS.POSITIVE_FRACTION": 0.5,
}


def three_choices(name: str) -> dict[str, str]:
    """Overrides that give the starter config the head of a paper's model."""
    head = load_config(f"{name}_vgg16").MODEL.DENSECAP
    return {
        "MODEL.DENSECAP.BOX_FROM": head.BOX_FROM,
        "MODEL.DENSECAP.CONTEXT.SOURCE": head.CONTEXT.SOURCE,
        "MODEL.DENSECAP.CONTEXT.ENTRY": head.CONTEXT.ENTRY,
    }


def train(name: str, folder: Path, args: Namespace) -> None:
    options = {
        **PLAINER,
        "SOLVER.MAX_ITER": args.steps,
        "SOLVER.CHECKPOINT_PERIOD": max(args.steps // 4, 1),
        "OUTPUT_DIR": folder,
    }
    overrides = [*chain(*three_choices(name).items(), *options.items()), *args.opts]
    densecap(
        "train", "--config-file", "starter_dinov2", "--data", args.data, "--resume", *overrides
    )


def milliseconds(folders: dict[str, Path], index: Index) -> dict[str, float]:
    """Each model's median time for all regions of a photo, with its objects given."""
    objects = read_objects(objects_file(index.source.root))
    photos: list = [(path, objects.get(image.id, [])) for image, path in index.with_pictures()[:20]]

    def run(captioner: DenseCaptioner, photos: Iterator) -> None:
        path, boxes = next(photos)
        captioner.describe(path, objects=boxes, keep_all=True)

    runs = {n: partial(run, DenseCaptioner.load(f), cycle(photos)) for n, f in folders.items()}
    return side_by_side(runs, len(photos))["ms"]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset with an objects.json")
    parser.add_argument("--steps", type=int, default=900)
    parser.add_argument("--output", type=Path, default=Path("output/compare_models"))
    parser.add_argument("--json", type=Path)
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="overrides for every model")
    args = parser.parse_intermixed_args()

    folders = {name: args.output / f"{name}-{args.steps}" for name in MODELS}
    files = {name: folder / "data_val/predictions.json" for name, folder in folders.items()}
    for name in MODELS:
        if not files[name].exists():
            train(name, folders[name], args)

    index = open_index(find_source(args.data))
    scored = score_files(index, list(files.values()), "val", PROTOCOLS["plain"])
    scores, times = dict(zip(MODELS, scored, strict=True)), milliseconds(folders, index)
    results = {
        name: {
            **score.minus(scores[REFERENCE]),
            **{key: score.values[key] for key in ("mAP", "mAP_interval", "detection_mAP")},
            "ms_per_image": times[name],
        }
        for name, score in scores.items()
    }
    report({"steps": args.steps, "differences_from": REFERENCE, **results}, args.json)
