"""The HTTP interface, and its page."""

import socket
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from PIL import EpsImagePlugin

from .. import __version__
from ..errors import DenseCapError
from ..inference.sources import read_still
from .answers import WARNINGS, Answers
from .connections import IsStopping, Lingering
from .detail import can_detail
from .hosts import HostGuard, HostPolicy
from .library.routes import Library
from .schema import Describe, Find, Health, PictureTask, Preview, Region, problems
from .uploads import REQUEST_BODY, Uploads
from .worker import Worker

MAX_PIXELS = 25_000_000  # A larger picture is reduced as it is read, since a batch holds several.
_LAST_SECONDS = 60  # How long the queue may take to finish when the server is stopped.
_PAGE_FILES = {file.name: file for file in Path(__file__).with_name("page").iterdir()}
_WARNINGS_HEADER = {"description": "A JSON list of warnings, if any.", "schema": {"type": "string"}}


def create_server(
    worker: Worker,
    *,
    model_name: str,
    queue_size: int,
    max_mb: int,
    hosts: HostPolicy,
    library: Library | None = None,
    **options: Any,
) -> uvicorn.Server:
    """Build the server, without starting it. It has one process, even if WEB_CONCURRENCY is set.

    Args:
        worker: runs the model.
        model_name: the name that /health reports.
        queue_size: the most requests that may be waiting or running. Further ones get a 503.
        max_mb: the size limit of one upload, in MB.
        hosts: decides which `Host` and `Origin` headers are answered.
        library: any folder of photos to index and search.
        options: further arguments for `uvicorn.Config`, such as `host` and `port`.
    """

    def is_stopping() -> bool:
        return server.should_exit

    app = _create_app(worker, model_name, queue_size, max_mb, is_stopping, library)
    app.add_middleware(HostGuard, policy=hosts)
    app.add_middleware(Lingering, is_stopping=is_stopping)  # The last one added is the outermost.
    config = uvicorn.Config(app, workers=1, timeout_graceful_shutdown=_LAST_SECONDS, **options)
    server: uvicorn.Server = uvicorn.Server(config)
    return server


def _create_app(
    worker: Worker,
    model_name: str,
    queue_size: int,
    max_mb: int,
    is_stopping: IsStopping,
    library: Library | None,
) -> FastAPI:
    """Build the web app. At most `queue_size` requests wait, each of up to `max_mb` MB."""
    EpsImagePlugin.gs_binary = False  # Pillow would run an uploaded PostScript program.
    app = FastAPI(title="densecap_d2", version=__version__, redoc_url=None)
    app.exception_handler(RequestValidationError)(_explain_query)
    uploads = Uploads(max_mb, queue_size * max_mb, is_stopping)
    answers, takes_a_picture = Answers(worker, queue_size, is_stopping), _picture_route(library)
    if library:
        app.include_router(library.router(answers))

    async def answer(request: Request, response: Response, task: PictureTask) -> Any:
        answers.check_room()
        if task.photo is None:
            read: Any = partial(read_still, *await uploads.read(request), MAX_PIXELS)
        elif library:
            read = library.reader(request, task.photo, MAX_PIXELS)
        else:
            raise HTTPException(422, "photo: this server has no library. Upload the picture.")
        return await answers.answer(request, response, task, read)

    @app.post("/describe", **takes_a_picture)
    async def describe(
        request: Request, response: Response, task: Annotated[Describe, Query()]
    ) -> list[dict]:
        """Find and caption the picture's regions, best first, as `predict` does."""
        return await answer(request, response, task)

    @app.post("/find", **takes_a_picture)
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
            queued=answers.queued,
            default_top_k=shown.REGIONS,
            default_score_thresh=shown.SCORE_THRESH,
            default_search_thresh=shown.SEARCH_THRESH,
            can_detail=can_detail(worker.captioner.cfg),
            detail_download_mb=worker.detail.download_mb(),
            has_library=library is not None,
        )

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return await page_file("index.html")

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> FileResponse:
        """Return a file of the page. A browser must not mix it with an earlier release's."""
        if name not in _PAGE_FILES:
            raise HTTPException(404)
        headers = {"Cache-Control": "no-cache"}
        if library:  # Another site must not show the user's photos in a frame.
            headers["Content-Security-Policy"] = "frame-ancestors 'self'"
        return FileResponse(_PAGE_FILES[name], headers=headers)

    @app.post("/preview", include_in_schema=False)
    async def preview(
        request: Request, response: Response, task: Annotated[Preview, Query()]
    ) -> dict:
        """Return the picture as the model sees it, since browsers read some files otherwise."""
        return await answer(request, response, task)

    return app


def _picture_route(library: Library | None) -> dict[str, Any]:
    """Return the OpenAPI description of a route that takes a picture and gives regions."""
    refusals = problems(400, 403, 408, 413, 422, 503, *([401, 404] if library else []))
    return {
        "openapi_extra": {"requestBody": REQUEST_BODY | {"required": not library}},
        "response_model": list[Region],
        "responses": {200: {"headers": {WARNINGS: _WARNINGS_HEADER}}, **refusals},
    }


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
