"""The WebSocket server that the evaluator drives."""

import logging
import time
from threading import Lock

import msgspec
import numpy as np
from websockets.sync.server import ServerConnection

from drivers.behavior.pilot import Pilot
from rtcore.errors import Fault
from rtcore.websocket import codec
from rtcore.websocket.codec import BadMessage
from rtcore.websocket.listener import Listener

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 2**29  # a full-size RGB-D observation is 7.8 MB for each environment
CHUNK_SIZE = "__action_chunk_size__"


class Server(Listener):
    def __init__(self, pilot: Pilot, api_key: str | None) -> None:
        self._pilot, self._lock = pilot, Lock()
        self._driver: ServerConnection | None = None
        self._last: tuple[bytes | str, bytes] | None = None  # an observation, and its answer
        self.policy_error: Exception | None = None  # what the latest step raised
        behavior = pilot.config.behavior
        super().__init__(self._follow, behavior.host, behavior.port, api_key, MAX_MESSAGE_BYTES)

    def close(self) -> None:
        super().close()
        with self._lock:
            self._pilot.reset()

    def _follow(self, connection: ServerConnection) -> None:
        connection.send(codec.encode({"model": msgspec.to_builtins(self._pilot.offer.model)}))
        for count, data in enumerate(connection):
            with self._lock:
                answer = self._answer(connection, data, first=not count)
            if answer:
                connection.send(answer)

    def _answer(self, sender: ServerConnection, data: bytes | str, first: bool) -> bytes | None:
        message = codec.Message(data)
        if first:
            self._driver = sender
            if self._last and self._last[0] == data:
                return self._last[1]  # a reconnect: the step was taken, and its answer lost
        elif sender is not self._driver:
            raise Fault("another evaluator has connected; each needs a server of its own")
        if "reset" in message:
            self._last = None
            self._pilot.reset()
            return None
        self._last = data, codec.encode(self._step(message))
        return self._last[1]

    def _step(self, message: codec.Message) -> dict[str, object]:
        began, steps = time.perf_counter(), message.get(CHUNK_SIZE, 1)
        if not isinstance(steps, int | np.integer) or steps < 1:
            raise BadMessage(f"{CHUNK_SIZE} must be a positive integer, not {steps!r:.40}")
        self.policy_error = None
        try:
            actions = self._pilot.act_ahead(message, int(steps))
        except BadMessage:  # the evaluator's error
            raise
        except Exception as error:
            self.policy_error = error
            raise
        answer: dict[str, object] = {"action": actions[..., 0, :]}
        if actions.shape[-2] > 1:
            answer["action_chunk"] = actions
        elif steps > 1:
            log.warning("no chunk replay: the policy needs an observation within %d steps", steps)
        return answer | {"server_timing": {"infer_ms": 1e3 * (time.perf_counter() - began)}}
