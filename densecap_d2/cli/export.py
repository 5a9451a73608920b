"""Strip a checkpoint to a model file: weights, vocabulary and config."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CHECKPOINT", help="a checkpoint, or training's output folder")
    add("--output", type=Path, required=True, metavar="M", help="the model file to write")
    add("--half", action="store_true", help="store weights in half precision, at half the size")


def run(args: Namespace) -> None:
    from ..checkpoint import find_model
    from ..checkpoint.model_file import ModelFile, export_model
    from ..files import check_not_inputs
    from ..modeling import load_for_inference

    source = ModelFile.read(find_model(args.model))
    check_not_inputs([args.output], [source.path])
    cfg = source.config()
    export_model(args.output, load_for_inference(cfg).state_dict(), cfg, args.half)
    print(args.output)
