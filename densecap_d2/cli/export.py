"""Strip a checkpoint to a model file: weights, vocabulary and config."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="CHECKPOINT", help="a checkpoint, or training's output folder")
    add("--output", type=Path, required=True, metavar="M", help="the model file to write")
    add("--half", action="store_true", help="store weights in half precision, at half the size")


def run(args: Namespace) -> None:
    from ..engine.model_file import export_model, find_model
    from ..files import check_not_inputs

    source = find_model(args.model)
    check_not_inputs([args.output], [source])
    export_model(source, args.output, args.half)
    print(args.output)
