"""Convert a model of the JIVC authors' Caffe implementation, with their test settings."""

import logging
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

logger = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a .caffemodel")
    add("--vocabulary", type=Path, required=True, metavar="FILE", help="its vocabulary.txt")
    add("--output", type=Path, required=True, metavar="M", help="the model file to write")
    add(
        "--fusion",
        choices=("sum", "product", "concat"),
        help="(default: sum, unless the shapes say concat)",
    )


def run(args: Namespace) -> None:
    from ..checkpoint.import_caffe import import_caffe
    from ..io.files import check_not_inputs, drafting
    from ..io.overwriting import publish
    from ..modeling import DenseCapRCNN

    check_not_inputs([args.output], [args.file, args.vocabulary])
    with drafting(args.output, partial(publish, source=str(args.file.resolve()))) as draft:
        cfg = import_caffe(args.file, args.vocabulary, draft, args.fusion, DenseCapRCNN)
    logger.info("Imported a T-LSTM with context: %s", cfg.MODEL.DENSECAP.CONTEXT.ENTRY or "none")
    print(args.output)
