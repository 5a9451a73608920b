"""Sharing a job's pictures among the processes that `torchrun` started.

Rank 0 lists the files, sends a few at a time to each rank, and gathers the outcomes in order. Only
rank 0 writes, so the output is the same as with one process, and a run can be resumed with any
number of processes.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
import torch.distributed as dist

from ...errors import DenseCapError, first_line
from ...io.video import is_video
from .job import Identified, Wanted

_BATCHES_A_TURN = 2
# The other ranks wait while rank 0 lists the files or describes a video.
_TIMEOUT = timedelta(days=7)


T = TypeVar("T", covariant=True)


class Work(Protocol[T]):
    """A job that can be sent to another process, and that yields outcomes in its files' order."""

    batch_size: int

    def run(self, files: Iterable[Path], wanted: Any = None) -> Iterator[T]: ...


def is_assistant() -> bool:
    return _processes() > 1 and int(os.environ["RANK"]) > 0


def run(job: Work[T], files: Iterable[Path], wanted: Wanted | None = None) -> Iterator[T]:
    """Run the job, and share its pictures among the processes if there are several."""
    processes = _processes()
    if processes == 1:
        yield from job.run(files, wanted)
        return
    with _group():
        _deal([job] * processes)
        for are_videos, some in groupby(files, is_video):
            if are_videos:  # Rank 0 does videos alone: their frames would not fit in one message.
                yield from job.run(some, wanted)
                continue
            while turn := list(islice(some, processes * job.batch_size * _BATCHES_A_TURN)):
                size = -(-len(turn) // processes)
                shares = [turn[i * size : (i + 1) * size] for i in range(processes)]
                yield from chain(*_collect(_work(job, _deal(shares))))
        _deal([None] * processes)


def assist() -> None:
    """Describe the files that rank 0 sends, until it has no more. All other ranks call this."""
    with _group():
        job = _deal()
        while (files := _deal()) is not None:
            _collect(_work(job, files))


def _processes() -> int:
    return int(os.getenv("WORLD_SIZE", "1"))


def _work(job: Any, files: list[Path]) -> list:
    return [
        replace(outcome, image=outcome.image[:0].copy())
        if isinstance(outcome, Identified) and not job.needs_pixels
        else outcome
        for outcome in job.run(files)
    ]


@contextmanager
def _group() -> Iterator[None]:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.getenv("LOCAL_RANK", "0")) % torch.cuda.device_count())
    stdout = os.dup(1)
    os.dup2(2, 1)  # Gloo prints a message to standard output, which is reserved for results.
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
    """Scatter rank 0's `shares`, one to each rank, and return this rank's share."""
    own = [None]
    with _talking():
        dist.scatter_object_list(own, shares)
    return own[0]


def _collect(own: list) -> Any:
    """Gather each rank's outcomes. Return a list of them by rank on rank 0, and None elsewhere."""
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
