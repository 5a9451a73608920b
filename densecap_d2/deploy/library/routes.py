"""The library's HTTP routes, and who may use them."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.security import APIKeyHeader

from ...errors import DenseCapError
from ...inference.sources import Picture
from ..answers import Answers, without_folders
from ..schema import problems
from ..worker import Worker
from .indexer import Indexer
from .photos import Photos
from .schema import Hit, Progress, Search

_THUMBNAILS_AT_ONCE = 2  # Decoding a large photo takes hundreds of megabytes.
_THUMBNAIL_HEADERS = {
    "Cache-Control": "private, max-age=3600",
    "Cross-Origin-Resource-Policy": "same-origin",  # No other site's page may show it.
    "X-Content-Type-Options": "nosniff",
}
# It is not `Authorization`, which the login of a reverse proxy may need.
_KEY_HEADER = "Densecap-Key"
_key_header = APIKeyHeader(
    name=_KEY_HEADER, auto_error=False, description="The key that the server printed at its start."
)


class Library:
    """Serves a folder of photos to those who have its `key`, or to every client if that is None."""

    def __init__(self, photos: Photos, worker: Worker, key: str | None) -> None:
        self._photos, self._key, self._indexer = photos, key, Indexer(photos, worker)

    def reader(self, request: Request, photo: str, max_pixels: int) -> Callable[[], Picture]:
        """Check a request for the photo with this id, and return a function that reads it."""
        self._check_key(request)
        self._check_id(photo)
        return partial(self._photos.read, photo, max_pixels)

    def router(self, answers: Answers) -> APIRouter:
        """Build the routes under /library. Indexing begins when the app starts."""
        router = APIRouter(prefix="/library", lifespan=self._indexing, responses=problems(403))
        decoding = asyncio.Semaphore(_THUMBNAILS_AT_ONCE)
        checks = [Depends(_key_header), Depends(self._check_key)] if self._key else []
        keyed = problems(401) if self._key else {}

        @router.get("", dependencies=checks, responses=keyed)
        async def progress() -> Progress:
            """Report at once how far the library is indexed."""
            return self._indexer.progress

        # It is a POST because only then does a browser always name the page that asks.
        @router.post(
            "/search",
            dependencies=checks,
            response_model=list[Hit],
            responses=keyed | problems(422, 503),
        )
        async def search(
            request: Request, response: Response, task: Annotated[Search, Query()]
        ) -> list[dict]:
            """Search the photos that are indexed so far, best first, and then look for new ones."""
            hits = await answers.answer(
                request, response, task, lambda: self._photos, without_folders
            )
            self._indexer.refresh()
            return hits

        # An <img> cannot send the key, so the id, which only a search gives out, stands in for it.
        @router.get(
            "/thumbnails/{photo}",
            response_class=Response,
            responses={200: {"content": {"image/jpeg": {}}}, **problems(404)},
        )
        async def thumbnail(photo: str) -> Response:
            """Return a small JPEG of a hit's photo, without its metadata."""
            self._check_id(photo)
            try:
                async with decoding:
                    jpeg = await asyncio.to_thread(self._photos.thumbnail, photo)
            except DenseCapError as error:
                raise HTTPException(404, str(error)) from None
            return Response(jpeg, headers=_THUMBNAIL_HEADERS, media_type="image/jpeg")

        return router

    @asynccontextmanager
    async def _indexing(self, _: Any) -> AsyncIterator[None]:
        self._indexer.refresh()
        try:
            yield
        finally:
            self._indexer.stop()

    def _check_key(self, request: Request) -> None:
        key = request.headers.get(_KEY_HEADER, "")
        if self._key and not secrets.compare_digest(key.encode(), self._key.encode()):
            raise HTTPException(
                401,
                "The library needs its key. Open the address that the server printed when it "
                f"started, with its ending #key=KEY, or send the header `{_KEY_HEADER}: KEY`.",
                {"WWW-Authenticate": "APIKey"},
            )

    def _check_id(self, photo: str) -> None:
        if photo not in self._photos:
            raise HTTPException(404, "No photo has this id. Search again, and use a hit's id.")
