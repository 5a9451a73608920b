"""Describe the regions of pictures or videos."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_inputs, positive

logger = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    add_inputs(parser)
    add = parser.add_argument
    add("--output", type=Path, metavar="DIR", help="draw the regions into this folder")
    which = parser.add_mutually_exclusive_group().add_argument
    which(
        "--top-k",
        type=positive,
        metavar="N",
        help="each picture's best N (default: the confident ones)",
    )
    which("--all", action="store_true", help="every region that evaluation would see")
    which(
        "--boxes",
        type=Path,
        metavar="FILE",
        help="caption the boxes in this list of {file_name, bbox}",
    )
    add("--score-thresh", type=float, metavar="S", help="the regions that score above S")
    add(
        "--caption-thresh",
        type=float,
        metavar="P",
        help="hide captions with less confidence, 0 to 1",
    )
    add("--nms-thresh", type=float, metavar="IOU", help="the most that regions may overlap")
    add("--beam-size", type=positive, metavar="N", help="captions to weigh for each region")
    add(
        "--objects",
        type=Path,
        metavar="FILE",
        help="an objects.json, in place of the model's detector",
    )
    add("--batch-size", type=positive, default=4, metavar="N")
    add(
        "--frame-stride",
        type=positive,
        default=1,
        metavar="N",
        help="use every Nth frame of a video",
    )


def run(args: Namespace) -> None:
    from tqdm import tqdm

    from ..data.objects import read_objects
    from ..files import check_not_inputs
    from ..inference import outputs, sources
    from ..inference.captioner import DenseCaptioner
    from ..inference.given_boxes import read_given_boxes
    from ..inference.result import image_id_of
    from .batch import Batch, sinks_for

    batch = Batch(args.inputs, args.output)
    drawings = outputs.drawing_paths(batch.files, args.output) if args.output else {}
    read = [*batch.files, args.boxes, args.objects, args.model and Path(args.model)]
    check_not_inputs([args.json, args.html, *drawings.values()], read)
    boxes = read_given_boxes(args.boxes, batch.files) if args.boxes else None
    objects = read_objects(args.objects) if args.objects else None
    if objects is not None and (bare := [f for f in batch.files if image_id_of(f) not in objects]):
        logger.warning(
            "%s has no objects for %d inputs, such as %s. It is matched by file stem.",
            args.objects,
            len(bare),
            bare[0],
        )

    results = DenseCaptioner.load(args.model, args.device).describe_all(
        batch.files,
        boxes=None if boxes is None else boxes.__getitem__,
        objects=None if objects is None else lambda name: objects.get(image_id_of(name), []),
        batch_size=args.batch_size,
        frame_stride=args.frame_stride,
        on_error=batch.skip,
        top_k=args.top_k,
        keep_all=args.all,
        score_thresh=args.score_thresh,
        caption_thresh=args.caption_thresh,
        nms_thresh=args.nms_thresh,
        beam_size=args.beam_size,
    )
    total = None if any(map(sources.is_video, batch.files)) else len(batch.files)
    sinks = sinks_for(args, "Dense captions") + [outputs.drawing_sink(drawings)] * bool(drawings)
    batch.write(tqdm(results, total=total, unit=" pictures", delay=2, disable=total == 1), sinks)
