"""The one thread that runs the server's model, so that the server itself is free to answer."""

import logging
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from PIL import Image

from ..checkpoint import model_config
from ..errors import DenseCapError
from ..inference.captioner import DenseCaptioner
from . import detail
from .schema import Task

T = TypeVar("T")

# How long background work holds back after a request, since one is often followed by another.
QUIET_SECONDS = 1.0


@dataclass(eq=False)
class Job:
    task: Task
    # Returns the task's input. It is called only in the job's turn, since a picture's pixels take
    # many times the memory of its file.
    read: Callable[[], Any]
    answer: Future = field(default_factory=Future)  # Cancel it to withdraw a job that still waits.
    warnings: list[str] = field(default_factory=list)  # Logged while the job ran.


def load_warm(
    model: str | None, device: str | None, overrides: Sequence[str] = ()
) -> DenseCaptioner:
    """Load a model and use it once, so that no client waits for a download or sees it fail."""
    threads = torch.get_num_threads()
    # Warm up on one thread. Otherwise this thread would keep an idle OpenMP thread pool, which can
    # slow the worker thread's pool.
    torch.set_num_threads(1)
    try:
        cfg = model_config(model, overrides)
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        keys = overrides[::2]
        if detail.can_detail(cfg):  # The language model's keys take effect when it is asked for.
            keys = [key for key in keys if not key.startswith(detail.KEYS)]
        captioner = DenseCaptioner(cfg, keys)
        picture = Image.new("RGB", (64, 64))
        captioner.describe(picture)
        _warm_search(captioner, picture)
    finally:
        torch.set_num_threads(threads)
    return captioner


def _warm_search(captioner: DenseCaptioner, picture: Image.Image) -> None:
    try:  # A random phrase misses every cache, and so makes the text encoders load.
        phrase = captioner.model.retriever.read_query(f"a {secrets.token_hex(8)}")
    except DenseCapError:  # A model with a fixed vocabulary has nothing more to load.
        return
    with suppress(NotImplementedError):  # A custom decoder may not support search.
        captioner.find(picture, phrase)


class Worker:
    """Runs jobs on one background thread, in the order in which they were submitted.

    Consecutive waiting jobs run as one batch if `Task.can_join` allows it. A job is never delayed
    to fill a batch.
    """

    def __init__(self, captioner: DenseCaptioner, batch_size: int) -> None:
        self.captioner, self.detail = captioner, detail.Detail(captioner)
        self.batch_size = batch_size
        self._waiting: deque[Job] = deque()
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._unanswered, self._last_answer = 0, -math.inf

    def submit(self, task: Task, read: Callable[[], Any]) -> Job:
        """Queue a task for the input that `read` returns."""
        job = Job(task, read)
        with self._lock:
            self._unanswered += 1
            self._waiting.append(job)
        job.answer.add_done_callback(lambda _: self._release(job))
        self._thread.submit(self._run_batch)
        return job

    def wait_until_idle(self, stopping: threading.Event) -> bool:
        """Wait until no job has come for a moment. Return False at once if `stopping` is set."""
        while self._unanswered or time.monotonic() < self._last_answer + QUIET_SECONDS:
            if stopping.wait(0.05):
                break
        return not stopping.is_set()

    def call(self, work: Callable[[], T]) -> T:
        """Run background work on the model's thread, and wait for its result."""
        return self._thread.submit(work).result()

    def _release(self, job: Job) -> None:
        job.read = lambda: None  # This frees an upload's bytes.
        with self._lock, suppress(ValueError):
            self._unanswered, self._last_answer = self._unanswered - 1, time.monotonic()
            self._waiting.remove(job)

    def _take_batch(self) -> list[Job]:
        jobs: list[Job] = []
        with self._lock:
            while self._waiting and len(jobs) < self.batch_size:
                if jobs and not jobs[0].task.can_join(self._waiting[0].task):
                    break
                if (job := self._waiting.popleft()).answer.set_running_or_notify_cancel():
                    jobs.append(job)
        return jobs

    def _run_batch(self) -> None:
        jobs, inputs = [], []
        for job in self._take_batch():  # Empty if earlier batches took all the waiting jobs.
            with _on_behalf_of([job]):
                inputs.append(job.read())
                jobs.append(job)
        answers: list[Any] = []
        with _on_behalf_of(jobs):
            answers = self._run(jobs[0].task, inputs) if jobs else []
        for job, answer in zip(jobs, answers, strict=False):
            job.answer.set_result(answer)

    def _run(self, task: Task, inputs: list[Any]) -> list[Any]:
        captioner = self.detail.captioner if task.needs_detail() else self.captioner
        captioner.warned_of.clear()  # Repeat earlier warnings for this batch's clients.
        return task.run(captioner, inputs)


class _Listener(logging.Handler):
    """Adds the warnings logged by the thread that created it to each job's `warnings`."""

    def __init__(self, jobs: list[Job]) -> None:
        super().__init__(logging.WARNING)
        self._jobs, self._thread = jobs, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        for job in self._jobs if record.thread == self._thread else ():
            job.warnings.append(record.getMessage())


@contextmanager
def _on_behalf_of(jobs: list[Job]) -> Iterator[None]:
    """Add the warnings that are logged in the `with` block to each of these jobs.

    If the block raises, the exception becomes each job's answer and is not raised further.
    """
    logger, listener = logging.getLogger("densecap_d2"), _Listener(jobs)
    logger.addHandler(listener)
    try:
        yield
    except Exception as error:
        # Copy a DenseCapError without its traceback, which would keep the pictures in memory.
        answer = DenseCapError(str(error)) if isinstance(error, DenseCapError) else error
        for job in jobs:
            job.answer.set_exception(answer)
    finally:
        logger.removeHandler(listener)
