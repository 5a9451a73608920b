"""The HTTP interface, and its page."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from PIL import EpsImagePlugin

from .. import __version__
from ..errors import DenseCapError
from .schema import Describe, Find, Health, Problem, Region
from .uploads import REQUEST_BODY, read_upload
from .worker import Worker

_PROBLEMS = {
    400: "No picture came, or the form is malformed",
    408: "The upload stalled",
    413: "The upload is too large",
    422: "The body is no picture, or the query cannot be used",
    503: "The queue is full",
}
_TAKES_A_PICTURE: dict[str, Any] = {
    "openapi_extra": {"requestBody": REQUEST_BODY},
    "response_model": list[Region],
    "responses": {
        code: {"model": Problem, "description": text} for code, text in _PROBLEMS.items()
    },
}


def create_app(worker: Worker, *, model_name: str, queue_size: int, max_mb: int) -> FastAPI:
    """At most `queue_size` requests are held at once, each of `max_mb` megabytes at most."""
    EpsImagePlugin.gs_binary = False  # Pillow would run an uploaded PostScript program.
    app = FastAPI(title="densecap_d2", version=__version__, redoc_url=None)
    app.exception_handler(RequestValidationError)(_explain_query)
    html = files(__package__).joinpath("page.html").read_text("utf-8")
    queued = 0

    async def answer(request: Request, work: Callable[[bytes, str | None], Future]) -> Any:
        nonlocal queued
        if queued >= queue_size:
            busy = f"The queue of {queue_size} requests is full. Try again in a moment."
            raise HTTPException(503, busy, {"Retry-After": "1"})
        queued += 1
        try:
            data, file_name = await read_upload(request, max_mb)
            return await asyncio.wrap_future(work(data, file_name))
        except DenseCapError as error:
            raise HTTPException(422, str(error)) from None
        finally:
            queued -= 1

    @app.post("/describe", **_TAKES_A_PICTURE)
    async def describe(request: Request, task: Annotated[Describe, Query()]) -> list[dict]:
        """The picture's regions and their captions, best first, as `predict` gives them."""
        return await answer(request, partial(worker.submit, task))

    @app.post("/find", **_TAKES_A_PICTURE)
    async def find(request: Request, task: Annotated[Find, Query()]) -> list[dict]:
        """The picture's regions that fit a phrase, best first, as `search` gives them."""
        return await answer(request, partial(worker.submit, task))

    @app.get("/health")
    async def health() -> Health:
        """Answers at once, however busy the model is."""
        shown = worker.captioner.cfg.TEST.SHOWN
        return Health(
            version=__version__,
            model=model_name,
            queued=queued,
            default_top_k=shown.REGIONS,
            default_score_thresh=shown.SCORE_THRESH,
        )

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(html)

    @app.post("/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        """For the page, since browsers cannot show a TIFF and do not turn a WebP upright."""
        jpeg = await answer(request, lambda data, _: worker.preview(data))
        return Response(jpeg, media_type="image/jpeg")

    return app


def free_port(host: str, port: int) -> int:
    """The port if it can be listened on, or for 0 any that can."""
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
    """As one message, like every other refusal."""
    faults = (f"{e['loc'][1]}: {e['msg'].removeprefix('Value error, ')}." for e in error.errors())
    return JSONResponse({"detail": f"{' '.join(faults)} /docs lists the options."}, 422)
