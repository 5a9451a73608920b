"""Score predictions: ours, DenseCap's, JIVC's, GRiT's or Florence-2's. Needs no model."""

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import DenseCapError
from .arguments import PROTOCOLS, add_dataset, add_split, open_dataset

if TYPE_CHECKING:
    from ..data.prepare.index import Index


def configure(parser: ArgumentParser) -> None:
    add_dataset(parser)
    add = parser.add_argument
    add("predictions", type=Path, metavar="PREDICTIONS", help="a JSON, JSON Lines or CSV file")
    add_split(parser, default="val")
    add("--protocol", choices=PROTOCOLS, default="plain", help="(default: plain)")
    add("--coco-only", action="store_true", help="only the images that are also in COCO (VG-COCO)")
    add(
        "--against",
        type=Path,
        metavar="OTHER",
        help="also give the paired difference from these predictions",
    )
    add(
        "--true-boxes",
        action="store_true",
        help="the predictions caption the true boxes: give METEOR, CIDEr, BLEU and ROUGE-L",
    )
    add("--json", type=Path, metavar="FILE", help="write the score as JSON; - for standard output")
    add("--plot", type=Path, metavar="FILE", help="draw AP by threshold")
    add("--html", type=Path, metavar="FILE", help="write a page with truth beside prediction")


def run(args: Namespace) -> None:
    from ..evaluation.results import settings_file
    from ..io.files import check_not_inputs
    from ..io.overwriting import superseding

    if args.true_boxes and (args.against or args.plot):
        raise DenseCapError("--true-boxes gives no mAP, so it cannot go with --against or --plot.")
    files = [args.predictions, *filter(None, [args.against])]
    outputs = [file for file in (args.json, args.plot, args.html) if file and str(file) != "-"]
    check_not_inputs(outputs, [*files, *(settings_file(file) for file in files if file.name)])
    with ExitStack() as stack:
        warnings = stack.enter_context(_logged_warnings())
        # Rename earlier outputs to NAME.stale, so that a failed run leaves no outdated results.
        # Until the dataset is open, an output could be one of its files, so only a score file is
        # renamed.
        if args.json in outputs and _is_score(args.json):
            stack.enter_context(superseding(args.json))
        index = open_dataset(args)
        check_not_inputs(outputs, index.inputs())
        for file in outputs:
            stack.enter_context(superseding(file))
        _score(args, index, files, warnings)


@contextmanager
def _logged_warnings() -> Iterator[list[logging.LogRecord]]:
    """Yield a list that collects the warnings that are logged in the `with` block."""
    logger, handler = logging.getLogger("densecap_d2"), BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _is_score(file: Path) -> bool:
    from ..io.jsonio import key_paths

    with suppress(DenseCapError):
        return file.is_file() and {"protocol", "mean_METEOR"} <= set(key_paths(file))
    return False


def _score(
    args: Namespace, index: "Index", files: list[Path], warnings: list[logging.LogRecord]
) -> None:
    from ..evaluation.files import score_files
    from ..evaluation.protocols import PROTOCOLS
    from ..io.files import as_text, write_json

    protocol = PROTOCOLS[args.protocol]
    scores = score_files(index, files, args.split, protocol, args.coco_only, args.true_boxes)

    values, summary = scores[0].values, str(scores[0])
    if args.against:
        other = {"file": as_text(str(args.against)), **scores[0].minus(scores[1])}
        values["against"] = other
        summary += (
            "\nAgainst {file} (mAP {mAP:.2f}): {difference:+.2f}, 95% interval "
            "{difference_interval[0]:+.2f} to {difference_interval[1]:+.2f}".format(**other)
        )
    print(summary, file=sys.stderr if str(args.json) == "-" else sys.stdout)
    if args.plot:
        from ..visualization.plots import plot_precisions

        plot_precisions({str(f): s.values for f, s in zip(files, scores, strict=True)}, args.plot)
    if args.html:
        from ..visualization.score_report import write_score_page

        notes = [*index.notes, *(warning.getMessage() for warning in warnings)]
        by_file = dict(zip(files, scores, strict=True))
        write_score_page(args.html, by_file, index, protocol, summary, notes)
    if str(args.json) == "-":
        print(json.dumps(values))
    elif args.json:
        write_json(args.json, values)
