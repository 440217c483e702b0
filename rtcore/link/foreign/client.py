"""The robot's end. A thread does the waiting, for one question at a time."""

import logging
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import NamedTuple, Protocol

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.endpoint import Address
from rtcore.errors import Fault
from rtcore.link.abilities import UNKNOWN, unmet
from rtcore.link.client import SLICE_S, Answer
from rtcore.link.replies import unanswerable
from rtcore.link.worker import requests_in
from rtcore.websocket import key
from rtcore.websocket.codec import BadMessage, Message

log = logging.getLogger(__name__)

CONNECT_S = 3.0
STALL_MS = 10_000  # after which the kernel ends a send that the server does not take
RETRY_S = 0.1


class Line(NamedTuple):
    connection: ClientConnection
    give_up: Callable[[], bool]

    def receive(self) -> Message:
        while True:
            try:
                data = self.connection.recv(SLICE_S)
            except TimeoutError:
                if self.give_up():
                    raise Fault("the server did not answer") from None
                continue
            if isinstance(data, str):  # a traceback, whose end says what went wrong
                raise Fault(f"the server failed: {data.strip().rpartition(chr(10))[2]:.500}")
            return Message(data)


class Dialect(Protocol):
    def greet(self, line: Line) -> wire.Offer: ...

    def ask(
        self, line: Line, config: PolicyConfig, offer: wire.Offer, request: wire.Request
    ) -> wire.Reply | wire.Error: ...


class WebSocketLink:
    """Only the newest message waits its turn.

    A reply is awaited until it is overdue and a newer message is waiting. Then its connection is
    dropped, since openpi's replies do not say what they answer.
    """

    def __init__(self, config: PolicyConfig, address: Address, dialect: Dialect) -> None:
        self._config, self._address, self._dialect = config, address, dialect
        self._key = key.api_key()
        if not key.is_loopback(address.host):
            log.warning("the link to %s is not encrypted, and that host is not verified", address)
        if config.jpeg_quality:
            log.warning("policy.jpeg_quality saves nothing here: pictures travel uncompressed")
        self._waiting: deque[tuple[wire.Message, float]] = deque(maxlen=1)
        self._answers: SimpleQueue[Answer] = SimpleQueue()
        self._wake, self._closed = Event(), Event()
        self._open: tuple[ClientConnection, wire.Offer] | None = None
        self._resources = ExitStack()
        self._agreed: wire.Offer | None = None  # at the handshake, if it has listened ever since
        self._thread = Thread(target=self._run, name="link", daemon=True)
        self._thread.start()

    def send(self, message: wire.Message) -> None:
        self._waiting.append((message, time.monotonic()))
        self._wake.set()

    def receive(self, timeout_s: float) -> Answer | None:
        try:
            return self._answers.get(timeout=max(timeout_s, 0))
        except Empty:
            return None

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join(1)

    def _run(self) -> None:
        while not self._closed.is_set():
            self._wake.wait()
            self._wake.clear()
            if self._waiting:
                for answer in self._handle(*self._waiting.pop()):
                    self._answers.put(answer)
        self._hang_up()

    def _handle(self, message: wire.Message, sent_s: float) -> Iterator[Answer]:
        if isinstance(message, wire.Hello):
            yield from self._shake_hands()
        elif requests := requests_in(message):
            yield from (self._ask(request, sent_s + request.timeout_s) for request in requests)
        else:
            yield unanswerable(message)

    def _shake_hands(self) -> Iterator[Answer]:
        self._hang_up()
        try:
            _, self._agreed = self._connect()
            yield self._agreed
        except (OSError, WebSocketException):
            pass  # it may not be up yet, and the handshake asks again
        except Exception as error:
            yield self._failure(None, error)

    def _ask(self, request: wire.Request, deadline_s: float) -> Answer:
        def give_up() -> bool:
            return self._closed.is_set() or (bool(self._waiting) and time.monotonic() > deadline_s)

        try:
            connection, offer = self._open or self._connect()
            nameless = offer.model.weights == UNKNOWN
            if request.model != offer.model.fingerprint or (nameless and offer != self._agreed):
                raise Fault("the server has been restarted or replaced since the handshake")
            if problems := list(unmet(request.sampler, offer)):
                raise Fault(f"the policy server does not fit: {'; '.join(problems)}")
            return self._dialect.ask(Line(connection, give_up), self._config, offer, request)
        except Exception as error:  # whatever a stranger sends, the link lives on
            self._hang_up()
            self._closed.wait(RETRY_S)  # or the robot would ask again at once
            return self._failure(request.number, error)

    def _failure(self, number: int | None, error: Exception) -> wire.Error:
        known = isinstance(error, BadMessage | Fault)
        return wire.Error(number, str(error) if known else f"{self._address} failed: {error}")

    def _connect(self) -> tuple[ClientConnection, wire.Offer]:
        try:
            connection = self._dial()
        except InvalidStatus as error:
            status = error.response.status_code
            hint = f"; {key.VARIABLE} must hold its key" * (status in (401, 403))
            raise Fault(f"{self._address} answers HTTP {status}{hint}") from error
        except (ConnectionError, WebSocketException):
            self._agreed = None  # nobody listens, so whoever does next is a new process
            raise
        deadline_s = time.monotonic() + CONNECT_S
        try:
            offer = self._dialect.greet(Line(connection, lambda: time.monotonic() > deadline_s))
        except (BadMessage, Fault) as error:
            raise Fault(f"{error}; does it speak {self._address.protocol}'s protocol?") from error
        self._open = connection, offer
        return self._open

    def _dial(self) -> ClientConnection:
        _, host, port = self._address
        plain = self._resources.enter_context(socket.create_connection((host, port), CONNECT_S))
        plain.settimeout(None)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_MS)
        connection = connect(
            f"ws://{host}:{port}",
            sock=plain,  # so no proxy or redirection gets the key
            additional_headers={"Authorization": key.authorization(self._key)} if self._key else {},
            compression=None,
            max_size=wire.MAX_MESSAGE_BYTES,
            open_timeout=CONNECT_S,
            close_timeout=SLICE_S,
            ping_interval=None,  # openpi's server answers none while it compiles
        )
        self._resources.enter_context(connection)
        return connection

    def _hang_up(self) -> None:
        self._open = None
        self._resources.close()
