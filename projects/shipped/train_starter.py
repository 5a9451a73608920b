#!/usr/bin/env python
"""Train the starter model in two stages, and export it. See docs/models.md.

Run it again after an interrupt, and it resumes where it stopped. To score the result, run
`densecap-d2 train --config-file starter_dinov2 --data DIR --eval-only MODEL.WEIGHTS FILE`.

The training captions are Flickr30k Entities' noun phrases, and each of its sentences cut off after
the second noun phrase.
"""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from detectron2.utils.env import seed_all_rng

from densecap_d2 import DenseCapTrainer, register_densecap_dataset
from densecap_d2.checkpoint.locations import FINAL
from densecap_d2.checkpoint.model_file import export_model
from densecap_d2.cli import execute
from densecap_d2.logs import set_up_logging
from densecap_d2.settings.reading import load_config

# The length of the first stage's learning-rate schedule, and the number of steps that it really
# runs, as multiples of the second stage's steps. So it stops while its learning rate is still high.
FIRST_SCHEDULE, FIRST_STEPS = 1.8, 0.675


def run(args: Namespace) -> None:
    set_up_logging(logging.INFO, training=True)
    register_densecap_dataset("data", args.data)
    options = ["DATASETS.TRAIN", "('data_train',)", *args.opts]
    first, second = (load_config("starter_dinov2", options) for _ in range(2))
    steps, output = second.SOLVER.MAX_ITER, Path(second.OUTPUT_DIR)

    first.MODEL.DENSECAP.HINT_FEATURES = []
    first.SOLVER.MAX_ITER = round(FIRST_SCHEDULE * steps)
    first.OUTPUT_DIR = str(output / "first")
    second.MODEL.WEIGHTS = str(output / "first" / FINAL)
    second.SOLVER.BASE_LR *= 0.7
    second.SEED += 1

    for cfg, stop in ((first, round(FIRST_STEPS * steps)), (second, steps)):
        Path(cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
        seed_all_rng(cfg.SEED)
        trainer = DenseCapTrainer(cfg)
        trainer.resume_or_load()
        trainer.max_iter = stop
        trainer.train()
    export_model(output / "starter.pth", trainer.bare_model.state_dict(), second, half=True)
    print(output / "starter.pth")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the Flickr photos, with their regions")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    parser.set_defaults(imports=[])
    execute(run, parser.parse_args())
