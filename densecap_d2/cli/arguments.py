"""Arguments that several commands share."""

from argparse import ArgumentParser

from ..data.records import SPLITS

PROTOCOLS = ("jivc", "fcln", "plain")
DATASET_HELP = "a dataset: a folder in Visual Genome's layout, or a CSV or COCO-style JSON file"


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "opts", nargs="*", metavar="KEY VALUE", help="config overrides, such as SOLVER.MAX_ITER 100"
    )


def add_split(parser: ArgumentParser, default: str | None) -> None:
    parser.add_argument("--split", choices=SPLITS, default=default, help="what to score (default: val)")
