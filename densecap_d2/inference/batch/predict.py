"""The `predict` command: choosing the files to describe, and the outputs for their results."""

import heapq
import logging
import math
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from ...io.video import is_video
from ...settings.usage import warn_of_no_effect
from . import outputs, parallel
from .drawings import drawing_paths, drawing_sink, is_drawn
from .given_boxes import read_given_boxes
from .given_objects import read_given_objects
from .inputs import Batch, check_not_media, model_file, printer
from .job import Failure, Identified, Job, Outcome
from .journal.journal import Journal
from .journal.recall import recall
from .journal.settings import settings_of

logger = logging.getLogger(__name__)


def describe(args: Namespace) -> None:
    if args.mix and not args.jsonl:
        warn_of_no_effect("--mix", "without --jsonl")
    batch, model = Batch(args.inputs, args.output), model_file(args)
    drawings = drawing_paths(batch.files, args.output) if args.output else {}
    reports = [args.json, args.jsonl, args.csv, args.html]
    batch.protect([*reports, *drawings.values()], [model, args.boxes, args.objects, *args.imports])
    check_not_media(reports)
    job = _job(args, batch.files)
    settings = settings_of(args, model, job)

    sinks = batch.report_sinks(args, "Dense captions", settings.current)
    if args.csv:
        sinks.append(outputs.csv_sink(args.csv, batch.files, batch.ending, bool(args.boxes)))
    if not args.jsonl and "-" not in (str(args.json), str(args.csv)):
        sinks.append(printer(is_all_there_is=not (sinks or drawings)))

    journal = args.jsonl and Journal(args.jsonl, settings)
    with journal.open(batch.files) if journal else nullcontext(), ExitStack() as stack:
        files = _left_to_do(batch.files, journal) if journal else batch.files
        total = None if any(map(is_video, files)) else len(files)
        has_bar = total != 1 and (args.jsonl or sys.stderr.isatty())
        running = parallel.run(job, files, journal.lacks if journal else None)
        bar = tqdm(running, total=total, unit=" pictures", delay=2, disable=not has_bar)
        outcomes: Iterable[Outcome] = stack.enter_context(bar)
        if journal and (sinks or drawings):
            drawings = _left_to_draw(drawings, journal)
            # The reports are written in full, so they need the finished pictures too.
            needed = (file for file in batch.files if sinks or str(file) in drawings)
            earlier = chain.from_iterable(
                recall(journal, file, job.frame_stride, bool(args.html) or str(file) in drawings)
                for file in needed
            )
            outcomes = _in_order(batch.files, earlier, outcomes)
        batch.write(_results(outcomes, batch, journal), sinks, drawings and drawing_sink(drawings))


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
        needs_identity=bool(args.jsonl or args.csv or args.output),
    )


def _left_to_do(files: list[Path], journal: Journal) -> list[Path]:
    left = [file for file in files if not journal.has(file)]
    if done := len(files) - len(left):
        logger.info("%d of the %d inputs are done already.", done, len(files))
    return left


def _left_to_draw(drawings: dict[str, Path], journal: Journal) -> dict[str, Path]:
    return {
        name: path
        for name, path in drawings.items()
        if not (journal.has(Path(name)) and is_drawn(Path(name), path))
    }


def _in_order(files: list[Path], *parts: Iterable[Outcome]) -> Iterable[Outcome]:
    """Merge series of outcomes, each of which is in the order of `files` and of their frames."""
    positions = {str(file): position for position, file in enumerate(files)}

    def place(outcome: Outcome) -> tuple[int, float]:
        frame = math.inf if isinstance(outcome, Failure) else outcome.frame or 0
        return positions[outcome.file_name or ""], frame

    return heapq.merge(*parts, key=place)


def _results(
    outcomes: Iterable[Outcome], batch: Batch, journal: Journal | None
) -> Iterator[Identified]:
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            batch.skip(outcome.error)
        else:
            yield outcome
        if journal:  # Add the line last, so that a picture with a line always has its drawing.
            journal.add(outcome)
