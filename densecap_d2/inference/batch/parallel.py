"""Sharing a job's pictures among the processes that `torchrun` started.

The first process lists the files, deals them out a few at a time, and gets the outcomes back in
order. It alone writes, so the output is that of one process, and any number can resume it.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ...errors import DenseCapError, first_line
from ...io.video import is_video
from .job import Failure, Job, Outcome, Wanted

_BATCHES_A_TURN = 2
_TIMEOUT = timedelta(days=7)  # The others wait while the first lists the files or reads a video.


def is_assistant() -> bool:
    return _processes() > 1 and int(os.environ["RANK"]) > 0


def run(job: Job, files: Iterable[Path], wanted: Wanted | None = None) -> Iterator[Outcome]:
    """Run the job, and share its pictures among the processes if there are several."""
    processes = _processes()
    if processes == 1:
        yield from job.run(files, wanted)
        return
    with _group():
        _deal([job] * processes)
        for are_videos, some in groupby(files, is_video):
            if are_videos:  # All of a video's frames would not fit in one message.
                yield from job.run(some, wanted)
                continue
            while turn := list(islice(some, processes * job.batch_size * _BATCHES_A_TURN)):
                size = -(-len(turn) // processes)
                shares = [turn[i * size : (i + 1) * size] for i in range(processes)]
                yield from chain(*_collect(_work(job, _deal(shares))))
        _deal([None] * processes)


def assist() -> None:
    """Work for the first process until it has no more."""
    with _group():
        job = _deal()
        while (files := _deal()) is not None:
            _collect(_work(job, files))


def _processes() -> int:
    return int(os.getenv("WORLD_SIZE", "1"))


def _work(job: Job, files: list[Path]) -> list[Outcome]:
    return [
        outcome
        if job.needs_pixels or isinstance(outcome, Failure)
        else replace(outcome, image=outcome.image[:0].copy())
        for outcome in job.run(files)
    ]


@contextmanager
def _group() -> Iterator[None]:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.getenv("LOCAL_RANK", "0")) % torch.cuda.device_count())
    stdout = os.dup(1)
    os.dup2(2, 1)  # Gloo greets on standard output, which is for results.
    try:
        with _talking():
            dist.init_process_group("gloo", timeout=_TIMEOUT)
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    try:
        yield
    finally:
        dist.destroy_process_group()


def _deal(shares: list | None = None) -> Any:
    """Send one of the first process's `shares` to each process, and return this one's."""
    own = [None]
    with _talking():
        dist.scatter_object_list(own, shares)
    return own[0]


def _collect(own: list[Outcome]) -> Any:
    """Send these outcomes to the first process, where the outcomes of all are returned."""
    everyones = None if is_assistant() else [None] * _processes()
    with _talking():
        dist.gather_object(own, everyones)
    return everyones


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise DenseCapError(
            f"Another process of this run has stopped or cannot be reached ({first_line(error)}). "
            "See its message. For one process alone, unset WORLD_SIZE."
        ) from error
