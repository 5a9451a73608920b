"""Score predictions: ours, or those of DenseCap, JIVC or GRiT. Needs no model or pictures."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import PROTOCOLS, add_dataset, add_split, open_dataset


def configure(parser: ArgumentParser) -> None:
    add_dataset(parser)
    add = parser.add_argument
    add("predictions", type=Path, metavar="PREDICTIONS", help="a JSON file")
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
        help="the predictions caption the true boxes: give METEOR alone",
    )
    add("--json", type=Path, metavar="FILE", help="write the score as JSON; - for standard output")
    add("--plot", type=Path, metavar="FILE", help="draw AP by threshold")
    add("--html", type=Path, metavar="FILE", help="write a page with truth beside prediction")


def run(args: Namespace) -> None:
    from ..errors import DenseCapError
    from ..evaluation.files import score_files
    from ..evaluation.protocols import PROTOCOLS
    from ..files import check_not_inputs, write_json

    if args.true_boxes and (args.against or args.plot):
        raise DenseCapError("--true-boxes gives no mAP, so it cannot go with --against or --plot.")
    index, protocol = open_dataset(args), PROTOCOLS[args.protocol]
    files = [args.predictions, *filter(None, [args.against])]
    read = [*files, *index.source.files, index.source.splits_file]
    check_not_inputs([args.json, args.plot, args.html], read)
    scores = score_files(index, files, args.split, protocol, args.coco_only, args.true_boxes)

    values = scores[0].values
    text = sys.stderr if str(args.json) == "-" else sys.stdout
    print(scores[0], file=text)
    if args.against:
        values["against"] = other = {"file": str(args.against), **scores[0].minus(scores[1])}
        print(
            "Against {file} (mAP {mAP:.2f}): {difference:+.2f}, 95% interval "
            "{difference_interval[0]:+.2f} to {difference_interval[1]:+.2f}".format(**other),
            file=text,
        )
    if str(args.json) == "-":
        print(json.dumps(values))
    elif args.json:
        write_json(args.json, values)
    if args.plot:
        from ..visualization.plots import plot_precisions

        plot_precisions({str(f): s.values for f, s in zip(files, scores, strict=True)}, args.plot)
    if args.html:
        from ..visualization.score_report import write_score_page

        write_score_page(args.html, f"Score of {args.predictions.name}", scores[0], index, protocol)
