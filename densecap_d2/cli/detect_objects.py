"""Write a dataset's objects.json, the context objects that COCG trains with."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_dataset, add_overrides, open_dataset

logger = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    add_dataset(parser)
    add = parser.add_argument
    add(
        "--config-file",
        metavar="FILE",
        help="use this config's detector (default: Faster R-CNN R101)",
    )
    add(
        "--detector",
        metavar="NAME",
        help="a Hugging Face model such as facebook/detr-resnet-50, or a zoo config",
    )
    add("--weights", metavar="FILE", help="weights for a Detectron2 detector")
    add("--output", type=Path, metavar="FILE", help="(default: where training looks for it)")
    add(
        "--overwrite",
        action="store_true",
        help="replace the file; only new pictures are detected anew",
    )
    add_overrides(parser)


def run(args: Namespace) -> None:
    from ..config import check_device, default_config, load_config, override
    from ..data.objects import detect_objects, objects_file
    from ..modeling.detector import ObjectDetector

    cfg = load_config(args.config_file) if args.config_file else default_config()
    override(cfg, args.opts)
    check_device(cfg)
    options = cfg.MODEL.DENSECAP.DETECTOR
    options.NAME, options.WEIGHTS = args.detector or options.NAME, args.weights or options.WEIGHTS
    index = open_dataset(args)
    file = args.output or objects_file(index.source.root, to_write=args.overwrite)
    if file.exists() and not args.overwrite:
        logger.info("%s is there already. Pass --overwrite to replace it.", file)
    detect_objects(index, ObjectDetector.from_config(cfg), file, args.overwrite)
    print(file)
