"""Taking a picture's bytes from a request, within limits of size and time."""

import asyncio
from pathlib import PureWindowsPath

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import Message

STALL_SECONDS = 30  # An upload that pauses for so long gives up its place in the queue.

_BINARY = {"type": "string", "format": "binary"}
_FORM = "multipart/form-data"
# What `read_upload` takes, in OpenAPI's terms.
REQUEST_BODY = {
    "required": True,
    "content": {
        _FORM: {"schema": {"type": "object", "properties": {"file": _BINARY}}},
        "application/octet-stream": {"schema": _BINARY},
    },
}


async def read_upload(request: Request, max_mb: int) -> tuple[bytes, str | None]:
    """The body or, of a form, its one file under any field name, with that file's base name."""
    request = _limited(request, max_mb)
    data, name = b"", None
    try:
        if request.headers.get("content-type", "").lower().startswith(_FORM):
            async with request.form(max_files=1) as form:
                for _, field in form.multi_items():
                    if not isinstance(field, str):
                        data, name = await field.read(), PureWindowsPath(field.filename or "").name
        else:
            data = await request.body()
    except ClientDisconnect:
        raise HTTPException(400, "The upload broke off. Send it again.") from None
    if not data:
        raise HTTPException(
            400, "No picture came. Send its bytes as the body, or as a form's file."
        )
    return data, name


def _limited(request: Request, max_mb: int) -> Request:
    """The same request, but reading it stops as soon as it is known to be too large or stalled."""
    received = 0

    def check(size: int) -> None:
        if size > max_mb * 2**20:
            fix = "Scale the picture down, or start the server with a higher --max-mb."
            raise HTTPException(413, f"The upload is larger than {max_mb} MB. {fix}")

    async def receive() -> Message:
        nonlocal received
        try:
            message = await asyncio.wait_for(request.receive(), STALL_SECONDS)
        except asyncio.TimeoutError:
            raise HTTPException(408, "The upload stalled. Send it again.") from None
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)
