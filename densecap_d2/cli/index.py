"""Run the model on photos ahead of time, so that searching them is quick."""

import logging
from argparse import ArgumentParser, Namespace

from ..errors import DenseCapError
from ..inference.batch.startup import long_lived
from .arguments import PREDICTING_EXAMPLE, add_model, add_overrides

logger = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="pictures, folders or globs")
    add_overrides(parser, PREDICTING_EXAMPLE)
    add_model(parser)
    parser.add_argument(
        "--prune",
        action="store_true",
        help="also erase all that other models or settings stored, and every photo whose file is "
        "missing, even if only its drive is not mounted",
    )


def run(args: Namespace) -> None:
    if not (args.inputs or args.prune):
        raise DenseCapError("Name the photos to index, or give --prune.")
    with long_lived():
        from ..inference.batch import parallel
        from ..inference.batch.indexing import IndexingJob

    if parallel.is_assistant():
        parallel.assist()
        return
    errors = []

    def skip(error: DenseCapError) -> None:
        errors.append(error)
        logger.error("skipped: %s", error)

    job = IndexingJob(args.model, args.device, args.opts)
    library = job.library
    count = library.index(args.inputs, args.prune, skip, True, lambda f: parallel.run(job, f))
    if errors and not count:
        raise DenseCapError("None of the inputs could be read, so nothing is indexed.")
    if args.inputs:
        logger.info("Photos ready to search: %d.", count)
    logger.info("%s takes %.1f MB.", library.file, library.file.stat().st_size / 1e6)
    if errors:
        raise DenseCapError(f"{len(errors)} of the inputs could not be read. The rest are done.")
