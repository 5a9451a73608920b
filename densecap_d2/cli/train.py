"""Train a model, or evaluate one."""

from argparse import ArgumentParser, Namespace

from .arguments import DATASET_HELP, PROTOCOLS, add_label_hints, add_overrides, add_split, positive


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", required=True, metavar="FILE", help="a path, or a shipped config's name")
    add("--data", metavar="DIR", help=f"{DATASET_HELP}; replaces the config's datasets")
    add_label_hints(parser)
    add("--resume", action="store_true", help="continue from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS, or OUTPUT_DIR's model")
    add_split(parser, default=None)
    add("--protocol", choices=PROTOCOLS, help="how to score (default: the config's)")
    add("--true-boxes", action="store_true", help="evaluate captions alone, on the true boxes")
    add("--num-gpus", type=int, default=1, help="GPUs on each machine")
    add("--num-machines", type=positive, default=1)
    add("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    add("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0, for several machines")
    add_overrides(parser)


def run(args: Namespace) -> None:
    from ..engine.run import run

    run(args)
