"""Either end of a link, in the protocol that the endpoint's scheme names."""

import logging
from contextlib import closing
from threading import Event
from typing import Protocol

from websockets.sync.server import ServerConnection

from rtcore import wire
from rtcore.config import Config, PolicyConfig
from rtcore.endpoint import Address, websocket_address
from rtcore.link.client import ZmqLink
from rtcore.link.foreign import openpi, xpolicylab
from rtcore.link.foreign.client import Dialect, WebSocketLink
from rtcore.link.foreign.server import Session, WebSocketServer
from rtcore.link.server import Server
from rtcore.link.worker import Answerer
from rtcore.strategy.sampling import examples
from rtcore.terminal import on_signals
from rtcore.websocket.key import key_to_listen

log = logging.getLogger(__name__)


class Foreign(Dialect, Protocol):
    """A module that speaks another project's protocol."""

    def kinds(self, config: Config) -> list[wire.Sampling]: ...

    def converse(self, connection: ServerConnection, session: Session) -> None: ...


FOREIGN: dict[str, Foreign] = {"openpi": openpi, "xpolicylab": xpolicylab}


def connect(config: PolicyConfig) -> ZmqLink | WebSocketLink:
    if address := websocket_address(config.endpoint):
        return WebSocketLink(config, address, FOREIGN[address.protocol])
    return ZmqLink(config)


def listen(answer: Answerer, config: Config) -> Server | WebSocketServer:
    if address := _listening_at(config.policy):
        return WebSocketServer(answer, config, address, FOREIGN[address.protocol].converse)
    return Server(answer, config.policy)


def require_key(config: PolicyConfig) -> None:
    """Refuses now, before a model is loaded, what `listen` would."""
    if address := _listening_at(config):
        key_to_listen(address.host)


def expected_requests(config: Config) -> list[wire.Sampling]:
    """One of each kind, for the server to compile."""
    address = _listening_at(config.policy)
    return FOREIGN[address.protocol].kinds(config) if address else examples(config)


def serve_until_signalled(answer: Answerer, config: Config, what: str) -> None:
    stop = Event()
    on_signals(lambda _: stop.set())
    with closing(listen(answer, config)) as server:
        log.info("ready at %s: %s", server.endpoint, what)
        server.serve(stop)


def _listening_at(config: PolicyConfig) -> Address | None:
    return websocket_address(config.listen or config.endpoint)
