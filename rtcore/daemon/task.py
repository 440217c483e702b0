"""What the daemon's `start` does with the arms."""

from collections.abc import Callable, Iterator
from typing import Protocol

from rtcore.finding import Finding
from rtcore.motion.controller import Controller, Ticks

# Called while a preflight waits, with what it waits for, and the time since the preflight began up
# to which that is normal. It raises to cancel the wait.
WaitCallback = Callable[[str, float], None]


class Task(Protocol):
    travels: bool  # to the start pose before, and home afterwards

    def check(self, on_wait: WaitCallback) -> Iterator[Finding]: ...

    def begin(self) -> None:
        """Start a new recording."""

    def perform(self, controller: Controller) -> None:
        """After a pause it is called again, and goes on."""

    def on_ticks(self, ticks: Ticks) -> None: ...

    def on_event(self, name: str, detail: str) -> None: ...

    def poll(self) -> None:
        """Raises `Fault` if the recording has failed."""

    def end(self) -> None:
        """Close the recording, if one is open."""
