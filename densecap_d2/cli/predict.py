"""Describe the regions of pictures or videos."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..inference.batch.startup import long_lived
from .arguments import add_inputs, positive


def configure(parser: ArgumentParser) -> None:
    add_inputs(parser)
    add = parser.add_argument
    add("--csv", type=Path, metavar="FILE", help="write a table to correct and then train on")
    add(
        "--jsonl",
        type=Path,
        metavar="FILE",
        help="add a line for each picture as it is done; run again to go on",
    )
    add(
        "--mix",
        action="store_true",
        help="go on with a --jsonl file that another model or other options began",
    )
    add("--output", type=Path, metavar="DIR", help="draw the regions into this folder")
    which = parser.add_mutually_exclusive_group().add_argument
    which(
        "--top-k",
        type=positive,
        metavar="N",
        help="each picture's best N (default: the confident ones)",
    )
    which("--all", action="store_true", help="every region that evaluation would see")
    which(
        "--boxes",
        type=Path,
        metavar="FILE",
        help="caption the boxes in this CSV file, or JSON list of {file_name, bbox}",
    )
    add("--score-thresh", type=float, metavar="S", help="the regions that score above S")
    add(
        "--caption-thresh",
        type=float,
        metavar="P",
        help="hide captions with less confidence, 0 to 1",
    )
    add("--nms-thresh", type=float, metavar="IOU", help="the most that regions may overlap")
    add("--beam-size", type=positive, metavar="N", help="captions to weigh for each region")
    add(
        "--objects",
        type=Path,
        metavar="FILE",
        help="an objects.json, in place of the model's detector",
    )
    add(
        "--batch-size",
        type=positive,
        default=4,
        metavar="N",
        help="pictures to run together, which can change a score's last digits (default: 4)",
    )
    add(
        "--frame-stride",
        type=positive,
        default=1,
        metavar="N",
        help="use every Nth frame of a video",
    )


def run(args: Namespace) -> None:
    with long_lived():
        from ..inference.batch import parallel
        from ..inference.batch.predict import describe

    if parallel.is_assistant():
        parallel.assist()
    else:
        describe(args)
