"""Find the regions that fit a phrase best, over all inputs."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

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


def run(args: Namespace) -> None:
    from ..files import check_not_inputs
    from ..inference.captioner import DenseCaptioner
    from .batch import Batch, sinks_for

    batch = Batch(args.inputs)
    check_not_inputs([args.json, args.html], [*batch.files, args.model and Path(args.model)])
    results = DenseCaptioner.load(args.model, args.device).search(
        batch.files,
        args.phrase,
        top_k=args.top_k,
        score_thresh=args.score_thresh,
        on_error=batch.skip,
        progress=True,
    )
    if not results:
        logger.info(
            "Nothing fits %r well enough. A lower --score-thresh shows the nearest.", args.phrase
        )
    batch.write(results, sinks_for(args, f"Search: {args.phrase}"))
