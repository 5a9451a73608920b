"""Taking a picture's bytes from a request, within limits of size and time."""

import time
from pathlib import PureWindowsPath

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import Message

from .connections import IsStopping, receive_by

STALL_SECONDS = 30  # The longest pause in an upload, and its grace period for LEAST_RATE.
LEAST_RATE = 16_000  # The lowest average rate of an upload, in bytes per second.

_BINARY = {"type": "string", "format": "binary"}
_FORM = "multipart/form-data"
# The OpenAPI description of the request bodies that `Uploads.read` accepts.
REQUEST_BODY = {
    "content": {
        _FORM: {"schema": {"type": "object", "properties": {"file": _BINARY}}},
        "application/octet-stream": {"schema": _BINARY},
    },
}


def busy(cause: str) -> HTTPException:
    """Return a 503 error that asks the client to try again."""
    return HTTPException(503, f"{cause}. Try again in a moment.", {"Retry-After": "1"})


class Uploads:
    """Reads uploaded pictures.

    The limit is on the total bytes of the uploads in progress and not on their number, so slow
    clients cannot block others.
    """

    def __init__(self, max_mb: int, total_mb: int, is_stopping: IsStopping) -> None:
        """Limit one upload to `max_mb` MB, and all uploads in progress to `total_mb` MB."""
        self._max_mb, self._room, self._is_stopping = max_mb, total_mb * 2**20, is_stopping

    async def read(self, request: Request) -> tuple[bytes, str | None]:
        """Read the picture from a request's raw body, or from the one file in its multipart form.

        Returns:
            The picture's bytes, and the file's base name, which is None for a raw body.
        """
        began, received = time.monotonic(), 0

        async def receive() -> Message:
            nonlocal received
            deadline = min(time.monotonic(), began + received / LEAST_RATE) + STALL_SECONDS
            if not (message := await receive_by(request.receive, deadline, self._is_stopping)):
                if self._is_stopping():
                    raise busy("The server is stopping")
                raise HTTPException(408, "The upload stalled or is too slow. Send it again.")
            size = len(message.get("body", b""))
            received, self._room = received + size, self._room - size
            self._check_size(received)
            if self._room < 0:
                raise busy("Too many uploads are under way")
            return message

        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            return await _picture_in(Request(request.scope, receive))
        except ClientDisconnect:
            raise HTTPException(400, "The upload broke off. Send it again.") from None
        finally:
            self._room += received

    def _check_size(self, size: int) -> None:
        if size > self._max_mb * 2**20:
            fix = "Scale the picture down, or start the server with a higher --max-mb."
            raise HTTPException(413, f"The upload is larger than {self._max_mb} MB. {fix}")


async def _picture_in(request: Request) -> tuple[bytes, str | None]:
    data, name = b"", None
    if request.headers.get("content-type", "").lower().startswith(_FORM):
        async with request.form(max_files=1) as form:
            for _, field in form.multi_items():
                if not isinstance(field, str):
                    data, name = await field.read(), PureWindowsPath(field.filename or "").name
    else:
        data = await request.body()
    if data:
        return data, name
    if name:
        raise HTTPException(400, f"{name} is empty. Choose another file, or copy it again.")
    raise HTTPException(400, "No picture came. Send its bytes as the body, or as a form's file.")
