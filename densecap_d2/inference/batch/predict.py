"""The `predict` command: choosing the files to describe, and the outputs for their results."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from tqdm import tqdm

from ...checkpoint.locations import borrowing_config
from ...io.files import digest, digest_of_file
from ...io.video import is_video
from ..result import Description
from . import outputs, parallel
from .given_boxes import read_given_boxes
from .given_objects import read_given_objects
from .inputs import Batch, check_not_media, model_file, printer
from .job import Failure, Job, Outcome
from .journal import Journal

logger = logging.getLogger(__name__)


def describe(args: Namespace) -> None:
    batch, model = Batch(args.inputs, args.output), model_file(args)
    drawings = outputs.drawing_paths(batch.files, args.output) if args.output else {}
    reports = [args.json, args.jsonl, args.csv, args.html]
    batch.protect([*reports, *drawings.values()], [model, args.boxes, args.objects, *args.imports])
    check_not_media(reports)
    job = _job(args, batch.files)

    sinks = batch.report_sinks(args, "Dense captions")
    if args.csv:
        sinks.append(outputs.csv_sink(args.csv, batch.files, batch.ending, bool(args.boxes)))
    # --json, --csv and --html are rewritten in full, so they need the finished pictures too.
    can_skip = not sinks
    if not args.jsonl and "-" not in (str(args.json), str(args.csv)):
        sinks.append(printer(is_all_there_is=not (sinks or drawings)))

    journal = args.jsonl and Journal(args.jsonl, _settings(args, model, job))
    with journal.open(batch.files) if journal else nullcontext():
        files, wanted = batch.files, None
        if journal and can_skip:
            files = _left_to_do(files, journal, drawings)
            wanted = None if drawings else journal.lacks  # A video is drawn whole or not at all.
        total = None if any(map(is_video, files)) else len(files)
        outcomes = parallel.run(job, files, wanted)
        has_bar = total != 1 and (args.jsonl or sys.stderr.isatty())
        shown = tqdm(outcomes, total=total, unit=" pictures", delay=2, disable=not has_bar)
        batch.write(
            _results(shown, batch, journal), sinks, drawings and outputs.drawing_sink(drawings)
        )


def _job(args: Namespace, files: list[Path]) -> Job:
    return Job(
        model=args.model,
        device=args.device,
        overrides=args.opts,
        batch_size=args.batch_size,
        frame_stride=args.frame_stride,
        options={
            "top_k": args.top_k,
            "keep_all": args.all,
            "score_thresh": args.score_thresh,
            "caption_thresh": args.caption_thresh,
            "nms_thresh": args.nms_thresh,
            "beam_size": args.beam_size,
        },
        boxes=read_given_boxes(args.boxes, files) if args.boxes else None,
        objects=read_given_objects(args.objects, files) if args.objects else None,
        needs_pixels=bool(args.html or args.output),
    )


def _settings(args: Namespace, model: Path, job: Job) -> str:
    """Hash everything that affects a result, so that --jsonl resumes only with the same settings.

    Options that are None, and the device, are left out.
    """
    contents = [file and digest_of_file(file) for file in (model, args.boxes, args.objects)]
    given = sorted((name, value) for name, value in job.options.items() if value is not None)
    overrides = dict(zip(job.overrides[::2], job.overrides[1::2], strict=False))
    overrides.pop("MODEL.DEVICE", None)
    # This model shares its weights with another, so the file's hash does not identify it.
    if config := borrowing_config(args.model or ""):
        overrides["config"] = config
    return digest(contents, given + sorted(overrides.items()), job.frame_stride)


def _left_to_do(files: list[Path], journal: Journal, drawings: dict[str, Path]) -> list[Path]:
    def is_done(file: Path) -> bool:
        return journal.has(file) and (not drawings or outputs.is_drawn(file, drawings[str(file)]))

    left = [file for file in files if not is_done(file)]
    if done := len(files) - len(left):
        logger.info("%d of the %d inputs are done already.", done, len(files))
    return left


def _results(
    outcomes: Iterable[Outcome], batch: Batch, journal: Journal | None
) -> Iterator[Description]:
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            batch.skip(outcome.error)
        else:
            yield outcome
        if journal:  # Add the line last, so that a picture with a line always has its drawing.
            journal.add(outcome)
