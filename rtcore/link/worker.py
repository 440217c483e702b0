"""The one thread that infers, so that handshakes and errors never wait for the model."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import BoundedSemaphore
from typing import Any

from rtcore import wire

log = logging.getLogger(__name__)

Answers = Sequence[wire.Message]
# It takes any message of `wire.to_server`. A batch gets an answer for each of its requests.
Answerer = Callable[[Any], wire.Message | Answers]

MAX_PENDING = 8


class Worker:
    def __init__(self, answer: Answerer, extra_delay_ms: float) -> None:
        self._answer, self._extra_delay_s = answer, extra_delay_ms / 1e3
        self._room = BoundedSemaphore(MAX_PENDING)
        self._thread = ThreadPoolExecutor(1, "inference")

    def submit(self, message: wire.Message, deliver: Callable[[Answers], None]) -> Answers:
        """The answers that can be given at once. If there are none, the worker delivers them."""
        if isinstance(message, wire.Hello):
            return self._answers(message)
        if not self._room.acquire(blocking=False):
            return _errors(message, f"busy: {MAX_PENDING} requests are waiting")
        self._thread.submit(self._deliver, message, time.monotonic(), deliver)
        return []

    def wait_for(self, request: wire.Request) -> wire.Message:
        """Never busy. It is for clients that ask one thing at a time, and end at any error."""
        (answer,) = self._thread.submit(self._work, request, time.monotonic()).result()
        return answer

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _deliver(
        self, message: wire.Message, received_s: float, deliver: Callable[[Answers], None]
    ) -> None:
        answers = self._work(message, received_s)
        self._room.release()
        deliver(answers)

    def _work(self, message: wire.Message, received_s: float) -> Answers:
        waited_s, requests = time.monotonic() - received_s, requests_in(message)
        answers: list[wire.Message] = [
            wire.Error(request.number, "its deadline passed while it waited")
            for request in requests
            if request.timeout_s <= waited_s
        ]
        if live := [request for request in requests if request.timeout_s > waited_s]:
            answers += self._answers(wire.Batch(live) if len(live) > 1 else live[0])
            time.sleep(self._extra_delay_s)
        return answers or self._answers(message)

    def _answers(self, message: wire.Message) -> Answers:
        try:
            answer = self._answer(message)
        except (Exception, SystemExit) as error:  # one bad request must not end the server
            log.exception("a request failed")
            return _errors(message, f"the server failed: {error!r}")
        return [answer] if isinstance(answer, wire.Message) else answer


def requests_in(message: wire.Message) -> list[wire.Request]:
    if isinstance(message, wire.Batch):
        return message.requests
    return [message] if type(message) is wire.Request else []


def _errors(message: wire.Message, reason: str) -> Answers:
    errors = [wire.Error(request.number, reason) for request in requests_in(message)]
    return errors or [wire.Error(getattr(message, "number", None), reason)]
