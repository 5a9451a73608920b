"""Teach a model your own labelled pictures. Run it again, and it goes on where it stopped."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import DATASET_HELP, add_label_hints, add_overrides


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATASET_HELP)
    add("--output", type=Path, required=True, metavar="DIR", help="the new model's folder")
    add(
        "--model",
        metavar="M",
        help="what to start from: a shipped model (default: cocg), a model file or a folder",
    )
    add_label_hints(parser)
    add("--device", help="such as cpu or cuda:1 (default: CUDA where there is one)")
    add_overrides(parser)


def run(args: Namespace) -> None:
    from ..finetuning.run import PAGE, finetune

    print(finetune(args))
    print(f"\nBefore and after: {args.output / PAGE}")
    print(f"To use the model: densecap-d2 predict PHOTO --model {shlex.quote(str(args.output))}")
