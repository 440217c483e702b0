"""The ZeroMQ server."""

from functools import partial
from threading import Event

import zmq

from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.errors import Fault
from rtcore.link.keys import guard_server
from rtcore.link.worker import MAX_PENDING, Answerer, Answers, Worker

POLL_MS = 100


class Server:
    def __init__(self, answer: Answerer, config: PolicyConfig) -> None:
        self.endpoint = config.listen or config.endpoint
        self._worker = Worker(answer, config.extra_delay_ms)
        context, inside = zmq.Context(), "inproc://answers"
        self._context, self._clients = context, context.socket(zmq.ROUTER)
        self._gate = guard_server(self._clients, config.keys) if config.keys else None
        self._clients.setsockopt(zmq.MAXMSGSIZE, wire.MAX_FRAME_BYTES)
        self._clients.setsockopt(zmq.RCVHWM, MAX_PENDING)
        self._from_worker, self._to_server = context.socket(zmq.PAIR), context.socket(zmq.PAIR)
        self._from_worker.bind(inside)
        self._to_server.connect(inside)
        try:
            self._clients.bind(self.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise Fault(f"cannot listen on policy.endpoint: {error}") from error

    def serve(self, stop: Event) -> None:
        poller = zmq.Poller()
        poller.register(self._clients, zmq.POLLIN)
        poller.register(self._from_worker, zmq.POLLIN)
        while not stop.is_set():
            ready = dict(poller.poll(POLL_MS))
            if self._from_worker in ready:
                asker, *frames = self._from_worker.recv_multipart()
                for frame in frames:
                    self._clients.send_multipart([asker, frame])
            if self._clients in ready:
                client, *parts = self._clients.recv_multipart(copy=False)
                for answer in self._receive(client.bytes, parts):
                    self._clients.send_multipart([client, wire.encode(answer)])

    def close(self) -> None:
        self._worker.close()
        if self._gate:
            self._gate.stop()
        self._context.destroy(linger=0)

    def _receive(self, client: bytes, parts: list[zmq.Frame]) -> Answers:
        """The answers that can be given at once."""
        if len(parts) != 1:
            return [wire.Error(None, f"a message is one frame, not {len(parts)}")]
        try:
            message = wire.decode(parts[0].buffer, wire.to_server)
        except wire.WireError as error:
            return [wire.Error(None, str(error))]
        return self._worker.submit(message, partial(self._hand_over, client))

    def _hand_over(self, client: bytes, answers: Answers) -> None:
        self._to_server.send_multipart([client, *map(wire.encode, answers)])
