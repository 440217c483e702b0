"""A WebSocket port that refuses web pages, and clients without the key."""

import hmac
import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from rtcore.errors import Fault
from rtcore.websocket.codec import BadMessage
from rtcore.websocket.key import authorization

log = logging.getLogger(__name__)


class Listener:
    """Each connection has its own threads, so pings are answered during a query.

    If `converse` raises, its client gets the reason as text and is hung up on, as in openpi.
    """

    def __init__(
        self,
        converse: Callable[[ServerConnection], None],
        host: str,
        port: int,
        api_key: str | None,
        max_bytes: int,
    ) -> None:
        self._converse, self._api_key = converse, api_key
        self._connections: set[ServerConnection] = set()
        try:
            self._server = serve(
                self._attend,
                host,
                port,
                process_request=self._admit,
                origins=[None],  # no web page
                compression=None,
                max_size=max_bytes,
                ping_interval=None,  # a simulator is silent while it loads a scene
                close_timeout=1,
            )
        except OSError as error:
            raise Fault(f"cannot listen on {host}:{port}: {error}") from error
        self.port: int = self._server.socket.getsockname()[1]

    def serve(self) -> None:
        self._server.serve_forever()

    def close(self) -> None:
        self._server.shutdown()
        for connection in self._connections.copy():
            connection.close(CloseCode.GOING_AWAY)

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._api_key and not hmac.compare_digest(given, authorization(self._api_key).encode()):
            log.warning("refused a client with a wrong or missing API key")
            return connection.respond(HTTPStatus.UNAUTHORIZED, "a wrong or missing API key\n")
        return None

    def _attend(self, connection: ServerConnection) -> None:
        self._connections.add(connection)
        try:
            self._converse(connection)
        except ConnectionClosed:
            pass
        except Exception as error:
            log.error("%s", error, exc_info=not isinstance(error, BadMessage | Fault))
            with suppress(ConnectionClosed):
                connection.send(f"rtcore: {str(error) or repr(error)}")
            connection.close(CloseCode.INTERNAL_ERROR)
        finally:
            self._connections.discard(connection)
