"""Carries commands and signals to the daemon's thread, and their results back."""

from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from rtcore.daemon.state_machine import Event


@dataclass(frozen=True)
class Command:
    event: Event
    error: Future[str | None] = field(default_factory=Future)  # None if it took effect


class CommandQueue:
    """Any thread and any signal handler may `put`. The rest is for the daemon's thread."""

    def __init__(self) -> None:
        self._queued: deque[Command] = deque()
        self._pending: list[Command] = []

    def put(self, event: Event) -> Command:
        self._queued.append(command := Command(event))
        return command

    def peek(self) -> Command | None:
        return self._queued[0] if self._queued else None

    def respond(self, error: str | None) -> None:
        """Remove the first command, with its result."""
        self._queued.popleft().error.set_result(error)

    def defer(self) -> None:
        """Remove the first command, and leave its result to `resolve_pending`."""
        self._pending.append(self._queued.popleft())

    def resolve_pending(self, error: str | None = None) -> None:
        while self._pending:
            self._pending.pop().error.set_result(error)

    def reject_all(self, error: str) -> None:
        self.resolve_pending(error)
        while self._queued:
            self.respond(error)
