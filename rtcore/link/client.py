"""The robot's end of the connection to a policy server."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol

import zmq

from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError, Fault
from rtcore.link.keys import secure_client

SLICE_S = 0.02
PATIENCE_S = 180.0  # the full-size model takes tens of seconds on a CPU
TRIAL_NUMBER = 2**62  # the preflight's requests follow it, and no episode's get this far

Answer = wire.Offer | wire.Reply | wire.Inspection | wire.Error
Ask = Callable[[wire.Request], Answer]


class Link(Protocol):
    def send(self, message: wire.Hello | wire.Request) -> None:
        """Never waits. A message that cannot leave is lost, and its sender's deadline passes."""

    def receive(self, timeout_s: float) -> Answer | None: ...


class ZmqLink:
    """Reconnects by itself, and queues nothing while the server is away."""

    def __init__(self, config: PolicyConfig) -> None:
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.IMMEDIATE, 1)
        self._socket.setsockopt(zmq.SNDHWM, 4)
        self._socket.setsockopt(zmq.MAXMSGSIZE, wire.MAX_FRAME_BYTES)
        if config.keys:
            secure_client(self._socket, config.keys)
        try:
            self._socket.connect(config.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise ConfigError(f"policy.endpoint: {error}") from error

    def send(self, message: wire.Hello | wire.Request | wire.Batch) -> None:
        with suppress(zmq.Again):
            self._socket.send(wire.encode(message), zmq.NOBLOCK, copy=False)

    def receive(self, timeout_s: float) -> Answer | None:
        if not self._socket.poll(max(0, math.ceil(timeout_s * 1e3))):
            return None
        try:
            return wire.decode(self._socket.recv(), wire.to_client)
        except wire.WireError as error:
            return wire.Error(None, f"unreadable reply: {error}", bad_chunk=True)

    def close(self) -> None:
        self._socket.close(linger=0)


def answers(
    link: Link, seconds: float, idle: Callable[[], None] = lambda: None
) -> Iterator[Answer]:
    """What arrives in about that time. `idle` is called meanwhile, and may raise to end it."""
    for _ in range(math.ceil(seconds / SLICE_S)):
        idle()
        if answer := link.receive(SLICE_S):
            yield answer


def round_trip(link: Link, request: wire.Request) -> Answer:
    link.send(request)
    while isinstance(answer := link.receive(PATIENCE_S), wire.Offer):
        pass  # left over from the handshake
    return answer or wire.Error(request.number, f"no reply in {PATIENCE_S:g} s")


def reply_to(request: wire.Request, ask: Ask) -> wire.Reply:
    if not isinstance(answer := ask(request), wire.Reply):
        raise Fault(f"query {request.number} failed: {getattr(answer, 'reason', answer)}")
    return answer
