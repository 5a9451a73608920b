"""Reading from HTTP clients with a deadline, and giving up when the server shuts down."""

import asyncio
import time
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

LINGER_SECONDS = 30
POLL_SECONDS = 0.2

IsStopping = Callable[[], bool]


async def receive_by(receive: Receive, deadline: float, is_stopping: IsStopping) -> Message | None:
    """Return a request's next message, or None at the deadline or once the server is stopping."""
    waiting = asyncio.ensure_future(receive())
    try:
        while not is_stopping() and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait([waiting], timeout=min(left, POLL_SECONDS))
            if waiting.done():
                return waiting.result()
        return None
    finally:
        waiting.cancel()


class Lingering:
    """Middleware that discards the rest of a request's body if the response was sent early.

    Many clients send the whole body before they read the response. If the connection were closed
    with unread data, they would get a connection reset instead of the response.
    """

    def __init__(self, app: ASGIApp, is_stopping: IsStopping) -> None:
        self._app, self._is_stopping = app, is_stopping

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_more = scope["type"] == "http"

        async def receive_and_note() -> Message:
            nonlocal has_more
            message = await receive()
            has_more = message.get("more_body", False)
            return message

        async def send_and_linger(message: Message) -> None:
            if not has_more or message["type"] != "http.response.body" or message.get("more_body"):
                return await send(message)
            await send({**message, "more_body": True})
            deadline = time.monotonic() + LINGER_SECONDS
            while has_more and await receive_by(receive_and_note, deadline, self._is_stopping):
                pass
            await send({"type": "http.response.body"})

        await self._app(scope, receive_and_note, send_and_linger)
