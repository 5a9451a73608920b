"""Find the regions that fit a phrase best, over all inputs."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..inference.batch.startup import long_lived
from .arguments import add_inputs, positive

logger = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("phrase", metavar="PHRASE", help='such as "a red shirt"')
    add_inputs(parser)
    parser.add_argument("--top-k", type=positive, default=10, metavar="N", help="(default: 10)")
    parser.add_argument(
        "--score-thresh",
        type=float,
        metavar="S",
        help="only regions that score above S (default: the model's own)",
    )
    add = parser.add_argument
    add(
        "--per-picture",
        type=positive,
        metavar="N",
        help="at most N hits in a picture (default: 3, or more if the others have too few)",
    )
    add("--nms-thresh", type=float, metavar="IOU", help="the most that hits may overlap")
    add(
        "--indexed-only",
        action="store_true",
        help="pass over videos, and the photos that are not indexed yet",
    )
    add("--output", type=Path, metavar="DIR", help="draw each picture's hits into this folder")


def run(args: Namespace) -> None:
    with long_lived():
        from ..inference.batch.drawings import drawing_paths, hits_sink
        from ..inference.batch.inputs import Batch, check_not_media, model_file, printer
        from ..inference.captioner import DenseCaptioner
        from ..io.identity import identity_or_none

    batch, model = Batch(args.inputs, args.output), model_file(args)
    drawings = drawing_paths(batch.files, args.output) if args.output else {}
    reports = [args.json, args.html]
    batch.protect([*reports, *drawings.values()], [model, *args.imports])
    check_not_media(reports)

    # A generator, so that an unwritable output is reported before the model loads.
    def hits() -> Iterator[Any]:
        with long_lived():
            captioner = DenseCaptioner.load(args.model, args.device, args.opts)
        found = captioner.search(
            batch.files,
            args.phrase,
            top_k=args.top_k,
            score_thresh=args.score_thresh,
            nms_thresh=args.nms_thresh,
            per_picture=args.per_picture,
            indexed_only=args.indexed_only,
            on_error=batch.skip,
            progress=True,
        )
        if not found:
            logger.info(
                "Nothing fits %r well enough. A lower --score-thresh shows the nearest.",
                args.phrase,
            )
        yield from found

    limits = args.top_k, args.score_thresh, args.nms_thresh, args.per_picture, args.indexed_only
    settings = args.phrase, identity_or_none(model), args.opts, limits
    sinks = batch.report_sinks(args, f"Search: {args.phrase}", settings)
    if str(args.json) != "-":
        sinks.append(printer(is_all_there_is=not (sinks or drawings)))
    batch.write(hits(), sinks, drawings and hits_sink(drawings, args.output))
