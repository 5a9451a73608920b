"""Taking a request through the queue: admitting it, waiting for its job, and answering it."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from fastapi import HTTPException, Request, Response

from ..errors import DenseCapError
from ..visualization.short_paths import ShortPaths
from .connections import POLL_SECONDS, IsStopping
from .schema import Task
from .uploads import busy
from .worker import Worker

WARNINGS = "Densecap-Warnings"  # The response header that lists the request's logged warnings.


def without_folders(message: str) -> str:
    """Cut this machine's folders from the paths in a message, so that a client may read it."""
    return ShortPaths([]).text(message)


class Answers:
    """Hands requests to the worker, of which at most `queue_size` may be waiting or running."""

    def __init__(self, worker: Worker, queue_size: int, is_stopping: IsStopping) -> None:
        self.queued = 0
        self._worker, self._queue_size, self._is_stopping = worker, queue_size, is_stopping

    def check_room(self) -> None:
        if self.queued >= self._queue_size:
            raise busy(f"The queue of {self._queue_size} requests is full")

    async def answer(
        self,
        request: Request,
        response: Response,
        task: Task,
        read: Callable[[], Any],
        reword: Callable[[str], str] = str,
    ) -> Any:
        """Run the task on what `read` returns, and return the response's body.

        The job's warnings pass through `reword`, and go into the response's headers.
        """
        self.check_room()
        self.queued += 1
        try:
            if task.needs_detail():
                self._worker.detail.check()
                await self._until_downloaded(request, self._worker.detail.download())
            job = self._worker.submit(task, read)
            result = await _unless_client_leaves(request, job.answer)
        except DenseCapError as error:
            raise HTTPException(422, str(error)) from None
        finally:
            self.queued -= 1
        if job.warnings:
            response.headers[WARNINGS] = json.dumps(list(map(reword, job.warnings)))
        return result

    async def _until_downloaded(self, request: Request, download: Future) -> None:
        """Wait for a download, which goes on even if the client leaves."""
        while not download.done():
            if self._is_stopping():
                raise busy("The server is stopping")
            if await request.is_disconnected():
                raise HTTPException(400, "The client has left.")
            await asyncio.sleep(POLL_SECONDS)
        if error := download.exception():
            raise HTTPException(503, without_folders(str(error)))


async def _unless_client_leaves(request: Request, answer: Future) -> Any:
    """Wait for a job's result, and cancel the job if the client disconnects first."""

    async def until_gone() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    answered, left = asyncio.wrap_future(answer), asyncio.ensure_future(until_gone())
    try:
        await asyncio.wait([answered, left], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            raise HTTPException(400, "The client has left.")
        return answered.result()
    finally:
        answer.cancel()
        answered.cancel()
        left.cancel()
