"""The one thread that runs the server's model, so that the server itself is free to answer."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from typing import NamedTuple

import torch
from PIL import Image

from ..data.pictures import read_picture
from ..inference.captioner import DenseCaptioner
from .schema import Task


class Job(NamedTuple):
    task: Task
    data: bytes  # Decoded only when its turn comes, since pixels take many times the memory.
    file_name: str | None
    regions: Future[list[dict]]


def load_warm(model: str | None, device: str | None) -> DenseCaptioner:
    """With all that it loads on first use, so that no client waits for that or sees it fail."""
    threads = torch.get_num_threads()
    # Each thread that computes gets its own OpenMP team, and an idle one can slow the worker's.
    torch.set_num_threads(1)
    try:
        captioner = DenseCaptioner.load(model, device)
        captioner.describe(Image.new("RGB", (64, 64)))
    finally:
        torch.set_num_threads(threads)
    return captioner


class Worker:
    """Takes jobs in order. Neighbours with equal tasks form a batch, and none waits for others."""

    def __init__(self, captioner: DenseCaptioner, batch_size: int) -> None:
        self.captioner = captioner
        self.batch_size = batch_size
        self._waiting: deque[Job] = deque()
        self._thread = ThreadPoolExecutor(max_workers=1)

    def submit(self, task: Task, data: bytes, file_name: str | None = None) -> Future[list[dict]]:
        """The entries of a predictions file. `file_name` only labels them."""
        job = Job(task, data, file_name, Future())
        job.regions.set_running_or_notify_cancel()  # From now on it cannot be cancelled.
        self._waiting.append(job)
        self._thread.submit(self._run_batch)
        return job.regions

    def preview(self, data: bytes) -> Future[bytes]:
        """The picture as the model sees it, as a JPEG."""
        return self._thread.submit(_to_jpeg, data)

    def _run_batch(self) -> None:
        if not self._waiting:  # An earlier batch took this turn's job along.
            return
        task = self._waiting[0].task
        jobs: list[Job] = []
        pictures = []
        while self._waiting and self._waiting[0].task == task and len(jobs) < self.batch_size:
            job = self._waiting.popleft()
            with _failing([job]):
                pictures.append(read_picture(job.data))
                jobs.append(job)
        with _failing(jobs):
            results = task.run(self.captioner, pictures) if jobs else []
            for job, result in zip(jobs, results, strict=True):
                with _failing([job]):
                    job.regions.set_result(replace(result, file_name=job.file_name).to_dicts())


def _to_jpeg(data: bytes) -> bytes:
    file = BytesIO()
    Image.fromarray(read_picture(data)[:, :, ::-1]).save(file, "JPEG", quality=90)
    return file.getvalue()


@contextmanager
def _failing(jobs: list[Job]) -> Iterator[None]:
    """An error inside is the answer to these jobs, and others go on."""
    try:
        yield
    except Exception as error:
        for job in jobs:
            job.regions.set_exception(error)
