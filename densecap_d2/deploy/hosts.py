"""Keeping other sites' web pages from using the server through their visitors' browsers.

A page can send a request to any address, and the browser then names the page in `Origin`. A page
can also point its own domain at this machine (DNS rebinding), and `Host` then names that domain.
"""

import ipaddress
import socket
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import DenseCapError


class HostPolicy:
    """Decides which `Host` and `Origin` headers a server answers."""

    def __init__(self, bound: str, allowed: Sequence[str] = ()) -> None:
        """Make the policy of a server that listens on the address or name `bound`.

        `allowed` holds further names to answer to, in which * stands for anything. A server that is
        open to a network cannot know its own names, so without `allowed` it answers every request.
        """
        self._allowed = [_host_name(text) for text in allowed]
        for text, name in zip(allowed, self._allowed, strict=True):
            if not name or "," in name or " " in name:
                raise DenseCapError(
                    f"--allow-host {text!r} is not one host's name. Give one such as "
                    "photos.example.org, and repeat the option for more."
                )
        self._own_names = ["localhost", "*.localhost", bound.lower()]
        self._is_private = _is_loopback(bound)

    @property
    def is_local(self) -> bool:
        """Whether the server is meant for this machine alone, with no proxy in front of it."""
        return self._is_private and not self._allowed

    def refusal(self, host: str, origin: str | None) -> str | None:
        """Return the reason to refuse a request with these headers, or None to answer it."""
        if not (self._is_private or self._allowed):
            return None
        # Browsers always send a host, so a request without one comes from no web page.
        if host and not self._answers_to(name := _host_name(host)):
            return f"This server does not answer to the name {host}. {_fix(name)}"
        if origin is None or origin.partition("://")[2].lower() == host.lower():
            return None
        name = _host_name(origin) if "://" in origin else ""  # A local file's origin is "null".
        if _matches(name, self._allowed):
            return None
        return f"This server does not answer web pages from {origin}. {_fix(name)}"

    def _answers_to(self, name: str) -> bool:
        if _matches(name, [*self._own_names, *self._allowed]):
            return True
        try:
            return ipaddress.ip_address(name).is_loopback or not self._is_private
        except ValueError:
            return False


class HostGuard:
    """Middleware that answers 403 to the requests that a `HostPolicy` refuses."""

    def __init__(self, app: ASGIApp, policy: HostPolicy) -> None:
        self._app, self._policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        refusal = self._policy.refusal(headers.get("host", ""), headers.get("origin"))
        app = JSONResponse({"detail": refusal}, 403) if refusal else self._app
        await app(scope, receive, send)


def _host_name(text: str) -> str:
    """Return the host in a URL or in HOST:PORT, in lower case, or "" if there is none."""
    try:
        return urlsplit(text if "://" in text else f"//{text}").hostname or ""
    except ValueError:
        return ""


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_loopback(bound: str) -> bool:
    """Tell whether only this machine can reach a server that listens on `bound`."""
    found = socket.getaddrinfo(bound or None, 0, flags=socket.AI_PASSIVE)
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def _fix(name: str) -> str:
    if not name:
        return "Use the address that the server printed when it started."
    return f"If that name is yours, start the server with --allow-host {name}."
