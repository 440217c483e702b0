"""The page's one port, on loopback. Nothing passes without the token, or from a foreign origin.

viser has no login and checks no origin, so it gets no port of its own: it is served through this.
"""

import asyncio
import mimetypes
import re
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from http import HTTPStatus
from importlib.resources import files
from io import StringIO
from typing import Any
from unittest.mock import patch

import viser
from websockets.asyncio import server as websockets
from websockets.asyncio.server import ServerConnection
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from rtcore.errors import ConfigError, Fault

HOST = "127.0.0.1"
LOOPBACK = r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?"  # any port, which an SSH tunnel may change
ASSETS = ("page.html", "page.js", "chart.js", "style.css")
HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
OUR_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
VISERS_POLICY = "connect-src 'self' data: blob:; frame-ancestors 'self'"

Talk = Callable[[ServerConnection], Awaitable[None]]


class _Unshared(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """Any client may ask for a public tunnel, whether or not it is shown the button."""


class Gate:
    def __init__(self, port: int, talk: Talk, downloads: dict[str, Callable[[], bytes]]) -> None:
        """`talk` gets each page's socket. A download is made when it is asked for."""
        self._talk, self._downloads = talk, downloads
        self._token = secrets.token_urlsafe(24)
        try:
            self._listener = socket.create_server((HOST, port))
        except OSError as error:
            raise ConfigError(f"--port {port}: {error.strerror}; --port 0 takes any") from error
        self.url = f"http://{HOST}:{self._listener.getsockname()[1]}/{self._token}/"
        self._serve = websockets.serve
        with (
            patch.object(websockets, "serve", side_effect=self._listen) as listened,
            redirect_stdout(StringIO()),  # its banner gives an address without the token
        ):
            self.viser = _Unshared(HOST, 0, verbose=False)
        if not listened.called:
            self.close()
            raise Fault(f"viser {viser.__version__} opened a port of its own; install viser 1.1")

    def close(self) -> None:
        with redirect_stdout(StringIO()):
            self.viser.stop()
        self._listener.close()

    def _listen(self, scene: Talk, *_: object, process_request: Any, **options: Any) -> object:
        """Stands in for viser's call of `websockets.serve`."""

        async def admit(connection: ServerConnection, request: Request) -> Response | None:
            if refusal := self._refusal(request):
                return connection.respond(HTTPStatus.FORBIDDEN, f"{refusal}\n")
            if "Upgrade" in request.headers:
                return None
            if (name := _name(request)) != "scene":
                return await self._file(connection, name or "page.html")
            return _secured(process_request(connection, Request("/", Headers())), VISERS_POLICY)

        async def route(connection: ServerConnection) -> None:
            assert connection.request
            await (scene if _name(connection.request) == "scene" else self._talk)(connection)

        options["max_size"] = 2**16
        return self._serve(
            route, sock=self._listener, process_request=admit, open_timeout=None, **options
        )

    def _refusal(self, request: Request) -> str | None:
        host, origin = (", ".join(request.headers.get_all(name)) for name in ("Host", "Origin"))
        if not re.fullmatch(LOOPBACK, host):
            return "This page answers only to a loopback address."
        if origin != f"http://{host}" and (origin or "Upgrade" in request.headers):
            return "This page answers to no other origin."
        given, expected = request.path.encode(errors="replace"), f"/{self._token}/".encode()
        if not secrets.compare_digest(given[: len(expected)], expected):
            return "Open the whole link that rtcore printed. Its token is new at every start."
        return None

    async def _file(self, connection: ServerConnection, name: str) -> Response:
        if name in ASSETS:
            body = (files("rtcore.web") / "assets" / name).read_bytes()
        elif name in self._downloads:
            try:
                body = await asyncio.to_thread(self._downloads[name])
            except ConfigError as error:
                return connection.respond(HTTPStatus.NOT_FOUND, f"{error}\n")
        else:
            return connection.respond(HTTPStatus.NOT_FOUND, "Not found.\n")
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        headers = Headers({"Content-Type": kind, "Content-Length": str(len(body))})
        return _secured(Response(HTTPStatus.OK, "OK", headers, body), OUR_POLICY)


def _name(request: Request) -> str:
    """What follows the token."""
    return request.path.partition("?")[0].split("/")[2]


def _secured(response: Response, policy: str) -> Response:
    response.headers.update(HEADERS | {"Content-Security-Policy": policy})
    return response
