"""The server's end: each connection has a `Session`, and all share one worker."""

import time
import uuid
from collections.abc import Callable, Mapping
from threading import Event, Thread
from typing import Any, cast

import msgspec
from websockets.sync.server import ServerConnection

from rtcore import wire
from rtcore.arrays import Floats
from rtcore.config import Config
from rtcore.endpoint import Address
from rtcore.errors import Fault
from rtcore.link.client import PATIENCE_S
from rtcore.link.foreign import riders
from rtcore.link.worker import Answerer, Worker
from rtcore.websocket.codec import BadMessage
from rtcore.websocket.key import key_to_listen
from rtcore.websocket.listener import Listener


class Session:
    """Makes whole requests of a client's observations. They are numbered, which seeds the noise."""

    def __init__(self, config: Config, offer: wire.Offer, worker: Worker, instance: str) -> None:
        self.config, self.offer, self.instance = config, offer, instance
        self.asked, self.took_ms = 0, 0.0
        self._worker, self._task = worker, config.behavior.task
        if config.run.task in offer.tasks:
            self._task = offer.tasks.index(config.run.task)

    def ask(
        self,
        message: Mapping[str, Any],
        state: Floats,
        images: dict[str, wire.Image],
        prompt: object,
        sampler: wire.Sampling,
    ) -> wire.Reply:
        """Raises `BadMessage`, or `Fault` if the policy gives no chunk."""
        began, rider = time.perf_counter(), riders.carried_by(message)
        if isinstance(prompt, bytes):  # as DROID's datasets have it
            prompt = prompt.decode(errors="replace")
        fields = {
            "number": self.asked,
            "model": self.offer.model.fingerprint,
            "timeout_s": PATIENCE_S,
            "seed": self.config.run.seed,
            "task": self._task,
            "prompt": self.config.run.prompt if prompt is None else prompt,
            "state": state.tolist(),
            "images": msgspec.to_builtins(images, builtin_types=[bytes]),
            "sampler": msgspec.to_builtins(sampler),
        } | {name: rider[name] for name in riders.OF_A_REQUEST if name in rider}
        try:
            request = msgspec.convert(fields, wire.Request)
        except msgspec.ValidationError as error:
            raise BadMessage(f"malformed or non-finite observation: {error}") from error
        self.asked += 1
        answer = self._worker.wait_for(request)
        self.took_ms = 1e3 * (time.perf_counter() - began)
        if not isinstance(answer, wire.Reply):
            raise Fault(cast(wire.Error, answer).reason)
        return answer


class WebSocketServer:
    def __init__(
        self,
        answer: Answerer,
        config: Config,
        address: Address,
        converse: Callable[[ServerConnection, Session], None],
    ) -> None:
        offer, instance = cast(wire.Offer, answer(wire.Hello())), uuid.uuid4().hex
        self._worker = worker = Worker(answer, config.policy.extra_delay_ms)
        self._listener = Listener(
            lambda connection: converse(connection, Session(config, offer, worker, instance)),
            address.host,
            address.port,
            key_to_listen(address.host),
            wire.MAX_MESSAGE_BYTES,
        )
        self.endpoint = str(address._replace(port=self._listener.port))

    def serve(self, stop: Event) -> None:
        Thread(target=self._listener.serve, name="accept", daemon=True).start()
        stop.wait()

    def close(self) -> None:
        self._listener.close()
        self._worker.close()
