#!/usr/bin/env python
"""Train the papers' models with the same backbone, steps and seeds, and compare them on `val`.

As in JIVC, a T-LSTM without context is trained first, and the models are initialised from it. Run
the script again after an interrupt: finished models are kept, and the others resume.
"""

import multiprocessing
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import probe_objects
from common import report

from densecap_d2.cli import main
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.precision import interval
from densecap_d2.evaluation.scoring import Score
from densecap_d2.settings.reading import load_config

CONTEXT = "MODEL.DENSECAP.CONTEXT"
FIRST = "first_stage"
# This model skips the T-LSTM stage and trains for the steps of both stages, as in COCG's paper.
COLD = "cocg_one_run"
REFERENCE = "tlstm"  # The model without context, from which the others' differences are measured.
# Maps each model to the config that its ROI head is taken from, and to its own config overrides.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    FIRST: ("tlstm", {}),
    COLD: ("cocg", {}),
    "cocg": ("cocg", {}),
    "cocg_class_names": ("cocg", {f"{CONTEXT}.CLASS_NAMES": True}),
    "cocg_no_objects": ("cocg", {f"{CONTEXT}.NUM_OBJECTS": 1}),
    **{name: (name, {}) for name in ("cocd", "jivc", "imgg", "tlstm", "baseline")},
}


def folder_of(args: Namespace, name: str, seed: int) -> Path:
    return args.output / f"{args.steps}-steps" / f"{name}-seed{seed}"


def overrides(args: Namespace, name: str, seed: int) -> list[str]:
    config, changes = MODELS[name]
    head = load_config(f"{config}_vgg16").MODEL.DENSECAP
    options = {
        "MODEL.DENSECAP.BOX_FROM": head.BOX_FROM,
        f"{CONTEXT}.SOURCE": head.CONTEXT.SOURCE,
        f"{CONTEXT}.ENTRY": head.CONTEXT.ENTRY,
        "MODEL.WEIGHTS": "" if name in (FIRST, COLD) else folder_of(args, FIRST, seed),
        "SOLVER.MAX_ITER": args.steps * (2 if name == COLD else 1),
        "SOLVER.CHECKPOINT_PERIOD": max(args.steps // 4, 1),
        # The second stage has another seed, so that it sees the photos in another order.
        "SEED": seed if name in (FIRST, COLD) else 1000 + seed,
        "DATASETS.TEST": (),
        "DATALOADER.NUM_WORKERS": 0,  # A pool's worker cannot start child processes.
        "OUTPUT_DIR": folder_of(args, name, seed),
    }
    return [*map(str, chain(*(options | changes).items())), *args.opts]


def train_and_predict(args: Namespace, name: str, seed: int) -> None:
    folder = folder_of(args, name, seed)
    if not (folder / "model_final.pth").exists():
        sys.stdout = sys.stderr  # The results alone go to stdout.
        run = ["--config-file", args.config_file, "--data", str(args.data), "--resume"]
        try:
            main(["train", *run, *overrides(args, name, seed)])
        except SystemExit as stop:  # The pool would wait for ever for a worker that has exited.
            raise RuntimeError(f"{folder}: {stop}") from stop
    if name != FIRST:
        probe_objects.predict(folder, open_index(find_source(args.data)), folder)


def run_what_is_missing(args: Namespace) -> None:
    def missing(names: list[str]) -> list[tuple[str, int]]:
        runs = [(name, seed) for seed, name in product(args.seeds, names)]
        return [run for run in runs if not (folder_of(args, *run) / probe_objects.SUMMARY).exists()]

    run, warm = partial(train_and_predict, args), missing([m for m in args.models if m != COLD])
    with multiprocessing.get_context("spawn").Pool(args.jobs, maxtasksperchild=1) as pool:
        first = pool.starmap_async(run, {(FIRST, seed) for _, seed in warm}, chunksize=1)
        cold = pool.starmap_async(run, missing([m for m in args.models if m == COLD]), chunksize=1)
        first.get()
        pool.starmap(run, warm, chunksize=1)
        cold.get()


def summary(scores: list[Score], others: list[Score]) -> dict[str, Any]:
    """Average one model's scores over the seeds, and compare its mAP with that of `others`.

    Both lists have one score for each seed. `difference_interval` is a bootstrap over the photos
    only, and `difference_by_seed` shows the variation between seeds.
    """
    pairs = list(zip(scores, others, strict=True))
    by_seed = [score.minus(other)["difference"] for score, other in pairs]
    keys = ("mAP", "detection_mAP", "perplexity")
    return {
        **{key: np.mean([score.values[key] for score in scores]) for key in keys},
        "mAP_by_seed": [score.values["mAP"] for score in scores],
        "difference": np.mean(by_seed),
        "difference_by_seed": by_seed,
        "difference_interval": interval(np.mean([a.samples - b.samples for a, b in pairs], axis=0)),
    }


def compare(args: Namespace) -> dict[str, Any]:
    index, scored = open_index(find_source(args.data)), {}
    for name in args.models:
        runs = [probe_objects.scores(index, folder_of(args, name, seed)) for seed in args.seeds]
        scored[name] = {probe: [run[probe] for run in runs] for probe in runs[0]}
    results = {}
    for name, probes in scored.items():
        true = probes["true"]
        results[name] = summary(true, scored[REFERENCE]["true"])
        results[name] |= {f"objects_{p}": summary(probes[p], true) for p in [*probes][1:]}
    return results


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset with an objects.json")
    parser.add_argument("--config-file", default="cocg_resnet18_cpu", help="all but the head")
    parser.add_argument("--steps", type=int, default=1400, help="of each of the two stages")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--models", nargs="+", choices=[*MODELS][1:], default=[*MODELS][1:])
    parser.add_argument("--jobs", type=int, default=1, help="how many models train at once")
    parser.add_argument("--output", type=Path, default=Path("output/compare_models"))
    parser.add_argument("--json", type=Path)
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="overrides for every model")
    args = parser.parse_intermixed_args()
    args.models = list(dict.fromkeys([*args.models, REFERENCE]))

    run_what_is_missing(args)
    setting = {"steps": args.steps, "seeds": args.seeds, "differences_from": REFERENCE}
    report(setting | compare(args), args.json)
