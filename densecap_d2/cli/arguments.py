"""Arguments that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import printable

if TYPE_CHECKING:
    from ..data.prepare.index import Index


SPLITS = ("train", "val", "test")
PROTOCOLS = ("jivc", "fcln", "plain")
DATASET_HELP = "a folder or file of labels: a tool's export, CSV, COCO-style or Visual Genome"
PREDICTING_EXAMPLE = "TEST.SHOWN.REGIONS 5"
_KEY = re.compile(
    r"(MODEL|INPUT|TEST|SOLVER|DATASETS|DATALOADER)(\.[A-Z][A-Z0-9_]*)+|SEED|OUTPUT_DIR|VIS_PERIOD"
)


class Parser(ArgumentParser):
    def parse_known_args(self, *given: Any, **options: Any) -> Any:
        """Also collect overrides that follow options, which argparse before 3.12.7 misses."""
        args, rest = super().parse_known_args(*given, **options)
        if "opts" in args and not any(word.startswith("--") for word in rest):
            args.opts, rest = [*args.opts, *rest], []
        if "opts" in args and "inputs" in args:
            self._part_inputs_from_overrides(args)
        # Config keys start with a capital, so these words are unrecognised arguments.
        if "opts" in args and args.opts and not args.opts[0][:1].isupper():
            args.opts, rest = [], [*args.opts, *rest]
        return args, rest

    def _part_inputs_from_overrides(self, args: Namespace) -> None:
        """Split the positional arguments into `args.inputs` and `args.opts`.

        The overrides start at the first word that looks like a config key and is not a file's name.
        """
        words = [*args.inputs, *args.opts]
        keys = (
            i for i, word in enumerate(words) if _KEY.fullmatch(word) and not Path(word).exists()
        )
        first = next(keys, len(words))
        args.inputs, args.opts = words[:first], words[first:]
        if not (args.inputs or getattr(args, "prune", False)) and words:
            self.error("give the pictures before the KEY VALUE overrides")

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # The message may quote file names with control codes.


def add_overrides(parser: ArgumentParser, example: str = "SOLVER.MAX_ITER 100") -> None:
    parser.add_argument(
        "opts", nargs="*", metavar="KEY VALUE", help=f"config overrides, such as {example}"
    )


def add_imports(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="first import this module or .py file, for the parts that it registers",
    )


def add_split(parser: ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--split", choices=SPLITS, default=default, help="what to score (default: val)"
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_model(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        metavar="M",
        help="cocg (the default), detailed, general, starter, a model file, or an output folder",
    )
    add("--device", help="such as cpu or cuda:1 (default: CUDA where there is one)")


def add_inputs(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="pictures, videos, folders or globs")
    add_overrides(parser, PREDICTING_EXAMPLE)
    add_model(parser)
    add(
        "--json", type=Path, metavar="FILE", help="write the regions as JSON; - for standard output"
    )
    add("--html", type=Path, metavar="FILE", help="write a page to look through them")


def add_label_hints(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", metavar="DIR", help="the pictures' folder, where the labels do not tell")
    add("--caption-field", metavar="NAME", help="the key, column or attribute with the captions")


def add_dataset(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DIR", help=DATASET_HELP)
    parser.add_argument(
        "--vg-version",
        choices=("1.0", "1.2", "1.4"),
        help="which of Visual Genome's, if DIR has several",
    )
    add_label_hints(parser)


def open_dataset(args: Namespace) -> "Index":
    from ..data.prepare.index import open_index
    from ..data.prepare.source import find_source

    return open_index(find_source(args.dataset, args.images, args.vg_version, args.caption_field))
