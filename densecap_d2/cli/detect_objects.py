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
        help="also replace a file that has no record of what it was made from",
    )
    add_overrides(parser)


def run(args: Namespace) -> None:
    from ..data.objects.objects_file import detect_objects, objects_file
    from ..data.objects.origin import Origin
    from ..engine.device import log_device
    from ..errors import DenseCapError
    from ..io.files import check_not_inputs
    from ..modeling.detectors import ObjectDetector
    from ..settings.reading import default_config, load_config, override

    cfg = load_config(args.config_file) if args.config_file else default_config()
    override(cfg, args.opts)
    log_device(cfg)
    options = cfg.MODEL.DENSECAP.DETECTOR
    if options.OPEN_VOCABULARY:
        raise DenseCapError(
            f"A model with the open-vocabulary detector {options.NAME} always runs it itself, "
            "and needs no objects.json. To make one all the same, leave out --config-file."
        )
    options.NAME, options.WEIGHTS = args.detector or options.NAME, args.weights or options.WEIGHTS
    index = open_dataset(args)
    file = args.output or objects_file(index.source.root, to_write=args.overwrite)
    source, pictures = index.source, [Path(path) for _, path in index.with_pictures()]
    given = [Path(name) for name in (args.config_file, options.NAME, options.WEIGHTS) if name]
    check_not_inputs([file], [*source.files, source.splits_file, *pictures, *given])
    if file.exists() and not args.overwrite and not Origin.of(file):
        logger.warning(
            "%s is there already, with no record of what it was made from. "
            "Pass --overwrite to replace it.",
            file,
        )
    if absent := sum(bool(image.split) for image in index.images) - len(pictures):
        logger.warning("%d images have no readable picture. `prepare` lists them.", absent)
    detector = ObjectDetector.from_config(cfg)
    failed = detect_objects(index, detector, file, args.overwrite, chosen=True)
    print(file)
    if failed:
        raise DenseCapError(
            f"{file} lacks {len(failed)} of {len(pictures)} pictures, such as {failed[0]}. "
            "Mend them and run this again: the others are not detected twice."
        )
