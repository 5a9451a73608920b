"""The HTTP interface, and its page."""

import asyncio
import json
import socket
from concurrent.futures import Future
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from PIL import EpsImagePlugin

from .. import __version__
from ..errors import DenseCapError
from ..visualization.short_paths import ShortPaths
from .connections import POLL_SECONDS, IsStopping, Lingering
from .detail import can_detail
from .hosts import HostGuard, HostPolicy
from .schema import Describe, Find, Health, Preview, Problem, Region, Task
from .uploads import REQUEST_BODY, Uploads, busy
from .worker import Worker

WARNINGS = "Densecap-Warnings"  # The response header that lists the request's logged warnings.
_LAST_SECONDS = 60  # How long the queue may take to finish when the server is stopped.
_PAGE_FILES = {file.name: file for file in Path(__file__).with_name("page").iterdir()}
_WARNINGS_HEADER = {"description": "A JSON list of warnings, if any.", "schema": {"type": "string"}}
_PROBLEMS = {
    400: "No picture came, or the form is malformed",
    403: "The request names a host, or comes from a web page, that is not allowed",
    408: "The upload stalled, or is too slow",
    413: "The upload is too large",
    422: "The body is no picture, or the query cannot be used",
    503: "The queue is full, the server is stopping, or the language model's download failed",
}
_TAKES_A_PICTURE: dict[str, Any] = {
    "openapi_extra": {"requestBody": REQUEST_BODY},
    "response_model": list[Region],
    "responses": {
        200: {"headers": {WARNINGS: _WARNINGS_HEADER}},
        **{code: {"model": Problem, "description": text} for code, text in _PROBLEMS.items()},
    },
}


def create_server(
    worker: Worker,
    *,
    model_name: str,
    queue_size: int,
    max_mb: int,
    hosts: HostPolicy,
    **options: Any,
) -> uvicorn.Server:
    """Build the server, without starting it. It has one process, even if WEB_CONCURRENCY is set.

    Args:
        worker: runs the model.
        model_name: the name that /health reports.
        queue_size: the most requests that may be waiting or running. Further ones get a 503.
        max_mb: the size limit of one upload, in MB.
        hosts: decides which `Host` and `Origin` headers are answered.
        options: further arguments for `uvicorn.Config`, such as `host` and `port`.
    """

    def is_stopping() -> bool:
        return server.should_exit

    app = _create_app(worker, model_name, queue_size, max_mb, is_stopping)
    app.add_middleware(HostGuard, policy=hosts)
    app.add_middleware(Lingering, is_stopping=is_stopping)  # The last one added is the outermost.
    config = uvicorn.Config(app, workers=1, timeout_graceful_shutdown=_LAST_SECONDS, **options)
    server: uvicorn.Server = uvicorn.Server(config)
    return server


def _create_app(
    worker: Worker, model_name: str, queue_size: int, max_mb: int, is_stopping: IsStopping
) -> FastAPI:
    """Build the web app. At most `queue_size` requests wait, each of up to `max_mb` MB."""
    EpsImagePlugin.gs_binary = False  # Pillow would run an uploaded PostScript program.
    app = FastAPI(title="densecap_d2", version=__version__, redoc_url=None)
    app.exception_handler(RequestValidationError)(_explain_query)
    uploads, queued = Uploads(max_mb, queue_size * max_mb, is_stopping), 0

    def check_room() -> None:
        if queued >= queue_size:
            raise busy(f"The queue of {queue_size} requests is full")

    async def answer(request: Request, response: Response, task: Task) -> Any:
        nonlocal queued
        check_room()
        data, file_name = await uploads.read(request)
        check_room()
        queued += 1
        try:
            if task.needs_detail():
                worker.detail.check()
                await _until_downloaded(request, worker.detail.download(), is_stopping)
            job = worker.submit(task, data, file_name)
            result = await _unless_client_leaves(request, job.answer)
        except DenseCapError as error:
            raise HTTPException(422, str(error)) from None
        finally:
            queued -= 1
        if job.warnings:
            response.headers[WARNINGS] = json.dumps(job.warnings)
        return result

    @app.post("/describe", **_TAKES_A_PICTURE)
    async def describe(
        request: Request, response: Response, task: Annotated[Describe, Query()]
    ) -> list[dict]:
        """Find and caption the picture's regions, best first, as `predict` does."""
        return await answer(request, response, task)

    @app.post("/find", **_TAKES_A_PICTURE)
    async def find(
        request: Request, response: Response, task: Annotated[Find, Query()]
    ) -> list[dict]:
        """Find the picture's regions that fit a phrase, best first, as `search` does."""
        return await answer(request, response, task)

    @app.get("/health")
    async def health() -> Health:
        """Report the server's state at once, however busy the model is."""
        shown = worker.captioner.cfg.TEST.SHOWN
        return Health(
            version=__version__,
            model=model_name,
            queued=queued,
            default_top_k=shown.REGIONS,
            default_score_thresh=shown.SCORE_THRESH,
            default_search_thresh=shown.SEARCH_THRESH,
            can_detail=can_detail(worker.captioner.cfg),
            detail_download_mb=worker.detail.download_mb(),
        )

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return await page_file("index.html")

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> FileResponse:
        """Return a file of the page. A browser must not mix it with an earlier release's."""
        if name not in _PAGE_FILES:
            raise HTTPException(404)
        return FileResponse(_PAGE_FILES[name], headers={"Cache-Control": "no-cache"})

    @app.post("/preview", include_in_schema=False)
    async def preview(request: Request, response: Response) -> dict:
        """Return the picture as the model sees it, since browsers read some files otherwise."""
        return await answer(request, response, Preview())

    return app


async def _unless_client_leaves(request: Request, answer: Future) -> Any:
    """Wait for a job's result, and cancel the job if the client disconnects first.

    The request's body must already have been read.
    """
    answered, left = asyncio.wrap_future(answer), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answered, left], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            raise HTTPException(400, "The client has left.")
        return answered.result()
    finally:
        answer.cancel()
        answered.cancel()
        left.cancel()


async def _until_downloaded(request: Request, download: Future, is_stopping: IsStopping) -> None:
    """Wait for a download, which goes on even if the client leaves."""
    while not download.done():
        if is_stopping():
            raise busy("The server is stopping")
        if await request.is_disconnected():
            raise HTTPException(400, "The client has left.")
        await asyncio.sleep(POLL_SECONDS)
    if error := download.exception():
        raise HTTPException(503, ShortPaths([]).text(str(error)))


def free_port(host: str, port: int) -> int:
    """Check that the port can be listened on, and return it. For 0, pick a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).split(" (while")[0].rstrip(".")
        raise DenseCapError(
            f"Cannot listen on {host}, port {port} ({cause}). Choose another --port or --host."
        ) from error


async def _explain_query(_: Request, error: RequestValidationError) -> JSONResponse:
    """Turn FastAPI's list of validation errors into one message, like the other error responses."""
    faults = (f"{e['loc'][1]}: {e['msg'].removeprefix('Value error, ')}." for e in error.errors())
    return JSONResponse({"detail": f"{' '.join(faults)} /docs lists the options."}, 422)
